// Recommend at a fixed arrival rate, with every response checked. See docs/guides/load-testing.md.
//
//   k6 run --no-usage-report -e TARGET=127.0.0.1:50051 -e RATE=500 benchmarks/k6.js

import { check } from "k6";
import { SharedArray } from "k6/data";
import grpc from "k6/net/grpc";

const {
  TARGET = "127.0.0.1:50051",
  RATE = "200",
  SECONDS = "10",
  COUNT = "10",
  VUS = "256",
  USERS,
  PWD,
  TLS,
  MATINEE_API_KEY,
} = __ENV;

export const options = {
  scenarios: {
    recommend: {
      executor: "constant-arrival-rate",
      rate: Number(RATE),
      duration: `${SECONDS}s`,
      // All in advance, because k6 drops iterations while it allocates more.
      preAllocatedVUs: Number(VUS),
    },
  },
  // A dropped iteration is a call that was never sent, and so is missing from the latencies.
  thresholds: { checks: ["rate==1"], dropped_iterations: ["count==0"] },
  summaryTrendStats: ["med", "p(90)", "p(99)", "max"],
};

// `open` would resolve a relative path against this script's directory.
function resolvePath(path) {
  if (/^([A-Za-z]:)?[\\/]/.test(path)) return path;
  if (!PWD) throw new Error(`USERS must be an absolute path when PWD is unset, got ${path}`);
  return `${PWD}/${path}`;
}

// USERS is a file of user ids, one per line. Without it, the users are "1" to "600".
const users = new SharedArray("users", () =>
  USERS
    ? open(resolvePath(USERS)).split(/\r?\n/).filter(Boolean)
    : Array.from({ length: 600 }, (_, index) => String(index + 1)),
);
const metadata = MATINEE_API_KEY ? { authorization: `Bearer ${MATINEE_API_KEY}` } : {};

const client = new grpc.Client();
client.load(["../proto"], "matinee/v1/recommender.proto");
let connected = false;

export default function () {
  if (!connected) {
    // Checked first, or a server that is down would leave no failed check behind.
    try {
      client.connect(TARGET, { plaintext: !TLS, timeout: "5s" });
      connected = true;
    } finally {
      check(connected, { connects: Boolean });
    }
  }
  const response = client.invoke(
    "matinee.v1.RecommenderService/Recommend",
    { user_id: users[Math.floor(Math.random() * users.length)], count: Number(COUNT) },
    { metadata, timeout: "5s" },
  );
  check(response, {
    "status is OK": ({ status }) => status === grpc.StatusOK,
    "the list is full": ({ message }) => message?.recommendations?.length === Number(COUNT),
  });
}
