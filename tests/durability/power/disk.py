"""A disk that keeps only what POSIX promises.

Syncing a file makes its contents durable, and not its name. Syncing a folder makes its names
durable. Any other change may survive a power loss or not, sector by sector and in any order.
"""

SECTOR = 512


class Node:
    """A file, whose `durable` is a bytearray, or a folder, whose `durable` maps names to nodes."""

    def __init__(self, durable):
        self.durable, self.changes, self.synced = durable, [], 0
        self.names = dict(durable) if isinstance(durable, dict) else None

    @classmethod
    def of(cls, path):
        if path.is_dir():
            return cls({each.name: cls.of(each) for each in path.iterdir()})
        return cls(bytearray(path.read_bytes()))

    def sync(self, count):
        """Make the first `count` changes durable."""
        for change in self.changes[self.synced : count]:
            _apply(self.durable, change)
        self.synced = max(self.synced, count)

    def survivor(self, survives):
        """Bytes or nested dicts, with each unsynced change for which `survives(kind)` is true."""
        state = self.durable.copy()
        for change in self.changes[self.synced :]:
            if survives(change[0]):
                _apply(state, change)
        if self.names is None:
            return bytes(state)
        return {name: node.survivor(survives) for name, node in sorted(state.items())}


def _apply(state, change):
    match change:
        case "names", gone, added:
            state.pop(gone, None)
            state.update(added)
        case "size", size:
            state[size:] = bytes(max(0, size - len(state)))
        case "data", offset, data:
            state.extend(bytes(max(0, offset - len(state))))
            state[offset : offset + len(data)] = data


class Disk:
    """Starts with all that is in a folder durable."""

    def __init__(self, folder):
        self.root, self._syncing = Node.of(folder), {}

    def apply(self, event):
        path, details = event.path, event.details
        if event.kind == "sync begins":
            node = self._find(path)
            self._syncing[details] = node, len(node.changes)
        elif event.kind == "sync ends":
            node, count = self._syncing.pop(details)
            node.sync(count)
        elif event.kind == "write":
            offset, data = details
            if offset is None:  # It is appended.
                offset = len(self._find(path).survivor(everything))
            cuts = [offset, *range(offset - offset % SECTOR + SECTOR, offset + len(data), SECTOR)]
            self._find(path).changes += [
                ("data", start, data[start - offset : stop - offset])
                for start, stop in zip(cuts, [*cuts[1:], offset + len(data)], strict=True)
            ]
        elif event.kind == "truncate":
            self._find(path).changes.append(("size", *details))
        else:
            self._change_names(self._find(path.parent), event.kind, path.name, *details)

    def _change_names(self, folder, kind, name, new_name=None):
        if kind == "rename":
            change = "names", name, {new_name: folder.names[name]}
        elif kind == "remove":
            change = "names", name, {}
        elif name not in folder.names:
            change = "names", None, {name: Node({} if kind == "mkdir" else bytearray())}
        else:
            return
        _apply(folder.names, change)
        folder.changes.append(change)

    def _find(self, path):
        node = self.root
        for name in path.parts:
            node = node.names[name]
        return node


def everything(kind):
    """What `kill -9` leaves."""
    return True


def write_tree(tree, path):
    """Make real files of what `Node.survivor` gave."""
    if isinstance(tree, bytes):
        path.write_bytes(tree)
        return
    path.mkdir(exist_ok=True)
    for name, branch in tree.items():
        write_tree(branch, path / name)
