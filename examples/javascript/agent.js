// An agent that streams raw observations to ilstd, each exactly once, and asks what a state is worth.
//
//     npm install
//     node agent.js [ADDRESS] [SESSION] [BATCHES]
//
// It needs only the .proto files, and rides out restarts of the server. docs/protocol.md has the rules.

const { randomUUID } = require("node:crypto");
const path = require("node:path");
const { setTimeout: sleep } = require("node:timers/promises");
const grpc = require("@grpc/grpc-js");
const loader = require("@grpc/proto-loader");

const [address = "127.0.0.1:50051", name = "tank", batches = 100] = process.argv.slice(2);
const ROWS_PER_BATCH = 50;
const IN_FLIGHT = 4;
const PATIENCE_MS = 120_000;

const definition = loader.loadSync("ilstd_proto/v1/evaluator.proto", {
  includeDirs: [path.join(__dirname, "../../proto")],
  longs: Number,
  defaults: true,
});
const { EvaluatorService } = grpc.loadPackageDefinition(definition).ilstd.v1;
const service = new EvaluatorService(address, grpc.credentials.createInsecure(), {
  "grpc.max_reconnect_backoff_ms": 1000,
});
const headers = new grpc.Metadata();
headers.set("ilstd-session", name);

/** Repeats `attempt` while the server is away. `progress` changes whenever it has answered. */
async function patiently(attempt, progress = () => 0) {
  for (let mark, deadline; ; await sleep(200)) {
    try {
      return await attempt();
    } catch (error) {
      if (mark !== progress()) [mark, deadline] = [progress(), Date.now() + PATIENCE_MS];
      if (error.code !== grpc.status.UNAVAILABLE || Date.now() > deadline) throw error;
    }
  }
}

function call(method, request) {
  const once = (resolve, reject) =>
    service[method](request, headers, (error, answer) => (error ? reject(error) : resolve(answer)));
  return patiently(() => new Promise(once));
}

/** Sends each of `source`'s lists of transitions as a numbered batch, until all are durable. */
async function write(uid, source) {
  const writerId = randomUUID();
  const unacknowledged = [];
  let [numbered, acknowledged, resume, closing] = [0, 0, false, false];

  async function stream() {
    const ingest = service.Ingest(headers);
    ingest.write({ open: { name, uid, writerId, resume } });
    let sent = null;
    for await (const { sequence } of ingest) {
      if (closing) return ingest.end();
      if (sequence < acknowledged) throw new Error("the server was restored from an older backup");
      [acknowledged, resume] = [sequence, true];
      sent ??= sequence; // The answer to `open` says where to go on from.
      while (unacknowledged[0]?.sequence <= sequence) unacknowledged.shift();
      while (unacknowledged.length < IN_FLIGHT) {
        const { value: transitions, done } = source.next();
        if (done) break;
        unacknowledged.push({ sequence: ++numbered, plain: { transitions } });
      }
      for (const batch of unacknowledged) if (batch.sequence > sent) ingest.write({ batch });
      sent = numbered;
      closing = !unacknowledged.length;
      if (closing) ingest.write({ close: {} });
      console.error(`${acknowledged} batches are durable`);
    }
    throw Object.assign(new Error("the stream ended"), { code: grpc.status.UNAVAILABLE });
  }

  // Once all is durable, a lost `close` does no harm: the server evicts the writer in time.
  await patiently(async () => closing || stream(), () => acknowledged);
}

/** A cell with no value is a missing one. */
function observe(level, mode) {
  return { cells: [{ name: "level", number: level }, { name: "mode", label: mode }] };
}

/** A tank that fills and drains in turn. It costs 1 per step while it fills, and its gauge can fail. */
function* tank() {
  const at = (step) => {
    const phase = step % 20;
    const level = step % 37 === 5 ? undefined : Math.min(phase, 20 - phase);
    return observe(level, phase < 10 ? "filling" : "draining");
  };
  for (let first = 0; first < batches * ROWS_PER_BATCH; first += ROWS_PER_BATCH) {
    const steps = Array.from({ length: ROWS_PER_BATCH }, (_, row) => first + row);
    yield steps.map((t) => ({ phi: at(t), rewards: [t % 20 < 10 ? 1 : 0], nextPhi: at(t + 1) }));
  }
}

async function main() {
  const { uid } = await call("CreateSession", { name, settings: { gamma: 0.9 }, existOk: true });
  await write(uid, tank());
  const plain = { vectors: [observe(3, "filling")] };
  const { value, low, high } = await call("BatchGetEstimates", { name, uid, plain });
  console.log(JSON.stringify({ value: value[0], low: low[0], high: high[0] }));
}

main()
  .catch((error) => {
    console.error(error.message);
    process.exitCode = 1;
  })
  .finally(() => service.close());
