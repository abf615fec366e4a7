"""The Helm chart's manifests, and its refusals."""

import http.server
import json

import pytest
import yaml

from tests.deploy.chart import CHART, GUARDED, OPEN, container, render, run, template
from tests.deploy.loopback import serving

PLACED = {
    "podAnnotations": {"team": "control"},
    "nodeSelector": {"disk": "fast"},
    "tolerations": [{"operator": "Exists"}],
}
EVERYTHING = GUARDED | {
    "movingFrom": 4,
    "discard": ["broken"],
    "imagePullSecrets": [{"name": "registry"}],
    "server": PLACED | {"storage": {"className": "fast"}, "extraArgs": ["--max-lanes=9"]},
    "backup": {"url": "s3://b/p", "secretName": "s", "serviceAccountName": "a", "claimName": "c"},
    "proxy": PLACED,
    "service": {"type": "LoadBalancer", "annotations": {"internal": "true"}},
    "monitoring": {"podMonitor": True, "rules": True, "dashboard": True, "labels": {"a": "b"}},
}


@pytest.mark.parametrize("values", [OPEN, EVERYTHING], ids=["least", "everything"])
def test_the_chart_lints_and_its_manifests_are_valid(values, tmp_path):
    given, manifests = tmp_path / "values.json", tmp_path / "manifests.yaml"
    given.write_text(json.dumps(values))
    run("helm", "lint", "--strict", CHART, "--values", given)
    rendered = render(values).values()
    # There are no schemas here for the Prometheus Operator's kinds.
    standard = [each for each in rendered if "coreos" not in each["apiVersion"]]
    manifests.write_text(yaml.safe_dump_all(standard))
    for version in ("1.37", "1.32"):
        report = run("kubernetes-validate", "--strict", "-k", version, manifests)
        assert (report.stdout + report.stderr).count(" passed ") == len(standard)


def test_the_chart_ships_the_rules_and_dashboard_unchanged():
    manifests, files = render(EVERYTHING), CHART / "files"
    rules = yaml.safe_load((files / "alerts.yml").read_text())
    assert manifests["PrometheusRule/ilstd"]["spec"] == rules
    shipped = manifests["ConfigMap/ilstd-dashboard"]["data"]["ilstd.json"]
    assert json.loads(shipped) == json.loads((files / "dashboard.json").read_text())


def test_each_selector_finds_only_its_own_pods():
    manifests = render(EVERYTHING)
    owners = "StatefulSet/ilstd", "Deployment/ilstd-proxy", "Job/ilstd-reshard-1"

    def selected(selector):
        labels = {
            each: manifests[each]["spec"]["template"]["metadata"]["labels"] for each in owners
        }
        return [each for each in owners if selector.items() <= labels[each].items()]

    assert selected(manifests["Service/ilstd"]["spec"]["selector"]) == [owners[1]]
    assert selected(manifests["Service/ilstd-shards"]["spec"]["selector"]) == [owners[0]]
    assert selected(manifests["PodMonitor/ilstd"]["spec"]["selector"]["matchLabels"]) == [owners[0]]


def test_values_that_were_kept_from_before_there_were_backups_still_render():
    pod = render(OPEN | {"backup": None})["StatefulSet/ilstd"]["spec"]["template"]["spec"]
    assert "initContainers" not in pod and "backup" not in json.dumps(pod)


@pytest.mark.parametrize(("pod", "sessions"), [("4Gi", 1792), ("1536Mi", 512)])
def test_the_servers_memory_limits_follow_the_pods(pod, sessions):
    server = container(render(OPEN | {"server": {"memory": pod}})["StatefulSet/ilstd"])
    assert server["resources"]["limits"]["memory"] == pod
    assert f"--max-memory={sessions}MiB" in server["args"]
    assert f"--max-session-memory={sessions // 2}MiB" in server["args"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "insecure=true"),
        ({"tls": GUARDED["tls"]}, "tokens.secretName"),
        (OPEN | {"shards": 0}, "shards"),
        (OPEN | {"replicas": 4}, "replicas"),
        (OPEN | {"movingFrom": 3}, "must differ"),
        (OPEN | {"discard": ["left-over"]}, "empty discard"),
        (OPEN | {"backup": {"url": "/var/lib/ilstd/backups", "claimName": "c"}}, "/var/backups"),
        (OPEN | {"backup": {"url": "file:///var/backups/ilstd"}}, "claimName"),
        (OPEN | {"server": {"memory": "4G"}}, "memory"),
        (OPEN | {"server": {"memory": "512Mi"}}, "at least 1Gi"),
    ],
)
def test_mistaken_values_are_refused(values, message):
    assert message in template(values, ok=False).stderr


KINDS = {
    "v1": ["Service", "ConfigMap"],
    "apps/v1": ["StatefulSet", "Deployment"],
    "batch/v1": ["Job"],
    "policy/v1": ["PodDisruptionBudget"],
}


def api_server(manifests):
    """Just enough of Kubernetes's API for Helm's `lookup` to find these manifests."""
    pages = {
        "/version": {"gitVersion": "v1.32.0", "major": "1", "minor": "32"},
        "/api": {"versions": ["v1"]},
        "/apis": {"groups": []},
    }
    for version, kinds in KINDS.items():
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        resources = [{"name": f"{k.lower()}s", "kind": k, "namespaced": True} for k in kinds]
        pages[root] = {"groupVersion": version, "resources": resources}
        if version != "v1":
            versions = [{"groupVersion": version, "version": "v1"}]
            pages["/apis"]["groups"].append({"name": version[:-3], "versions": versions})
        for each in manifests.values():
            if each["kind"] in kinds:
                plural, name = f"{each['kind'].lower()}s", each["metadata"]["name"]
                pages[f"{root}/namespaces/lab/{plural}/{name}"] = each

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            page = pages.get(self.path.partition("?")[0])
            self.send_response(200 if page else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(page or {}).encode())

    return serving(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))


@pytest.mark.long
@pytest.mark.parametrize(
    ("running", "moved", "wanted", "refusal"),
    [
        ((3, 0), False, (3, 0), None),
        ((3, 0), False, (4, 3), None),
        ((3, 0), False, (4, 0), "also set movingFrom=3"),
        ((3, 0), False, (2, 4), "also set movingFrom=3"),
        ((3, 4), False, (3, 4), None),
        ((3, 4), False, (3, 0), "has not finished"),
        ((3, 4), False, (5, 3), "has not finished"),
        ((3, 4), False, (4, 3), None),
        ((3, 4), True, (3, 0), None),
    ],
)
def test_an_upgrade_may_not_strand_sessions(running, moved, wanted, refusal, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECACHEDIR", str(tmp_path))
    old, new = (OPEN | {"shards": each[0], "movingFrom": each[1]} for each in (running, wanted))
    manifests, config = render(old), tmp_path / "kubeconfig"
    if moved:
        manifests["Job/ilstd-reshard-1"]["status"] = {"succeeded": 1}
    with api_server(manifests) as address:
        settings = {
            "clusters": [{"name": "mock", "cluster": {"server": f"http://{address}"}}],
            "contexts": [{"name": "mock", "context": {"cluster": "mock"}}],
            "current-context": "mock",
        }
        config.write_text(json.dumps(settings))
        options = "--dry-run=server", "--is-upgrade", "--disable-openapi-validation"
        done = template(new, *options, "--kubeconfig", config, ok=not refusal)
    assert refusal in done.stderr if refusal else "kind: StatefulSet" in done.stdout
