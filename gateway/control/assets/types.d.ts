// The parts of the admin API's replies that the dashboard reads. /api/v1/openapi.json describes them in full.

type Child = Node | string | false | null | undefined | Child[];
type Query = Record<string, string | number | boolean | null | undefined>;
type Page<T> = { items: T[]; next: string | null; warnings?: string[] };
type Identity = { role: string; tenant: string | null };

/** What a page is given: who is looking, the rest of its address, and a signal for when they leave. */
type Visit = { me: Identity; path: string[]; query: URLSearchParams; signal: AbortSignal };

type Point = {
  start: string;
  seconds: number;
  outcomes: Record<string, number>;
  latency_ns: number[];
  queue_wait_ns: number[];
  cpu_ns: number;
  cpu_ns_by_tenant: Record<string, number>;
  cold_starts: number;
  preemptions: number;
  memory_bytes: number;
  noodles: number;
};
type Chart = { step_seconds: number; points: Point[]; total: Point };

type Totals = { tenant: string; function: string; invocations: number; errors: number; cpu_ns: number };
type Ranked = Totals & { suspended: boolean };
type Ranking = { items: Ranked[]; total: number };
type UsageRow = Totals & { cycles: number; memory_gb_seconds: string; bytes_out: number };
type Quarantine = { tenant: string; function: string; version: number; reason: string; remaining_ms: number };
type Server = { id: string; host: string; address: string; release: string; started: string; live: boolean };

type Tenant = {
  name: string;
  suspended: boolean;
  plan: string | null;
  cap: string | null;
  limits: Record<string, string | number | null>;
  functions: number;
  stored_bytes: number;
};

type Deployed = { url: string; version: number };
type Version = {
  version: number;
  percent: number;
  bytes: number;
  created: string;
  settings: { limits: Record<string, string | null> };
};
type LogEntry = { time: string; invocation: string | null; source: string; text: string };
type Logs = { items: LogEntry[]; next: number };

type Invocation = {
  id: string;
  time: string;
  tenant: string;
  function: string;
  version: number;
  status: number;
  outcome: string;
  cycles: number;
  guest_cycles: number;
  host_cycles: number;
  cpu_ns: number;
  wall_ns: number;
  queued_ns: number;
  waiting_ns: number;
  paused_ns: number;
  memory_bytes: number;
  bytes_in: number;
  bytes_out: number;
  parent: string | null;
};

type Line = Record<"since" | "item" | "quantity" | "free" | "price" | "amount", string> & { plan: string | null };
type Invoice = { tenant: string; currency: string; lines: Line[]; total: string; due: string; warnings?: string[] };
