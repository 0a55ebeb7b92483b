// What host/web/src/ui sends. Reports count milliseconds since 1970, and `Work` and tasks microseconds.

type Child = Node | string | number | null | undefined | false | Child[];

interface Page {
  /** Asks the cluster, and gives whether the answer can still change. */
  load(): Promise<boolean>;
  title(): string;
  view(): Child;
}

interface Resources {
  memory: number;
  cores: number;
}

interface Exit {
  cause: string;
  code: number;
  message: string;
  backtrace: string;
}

interface Second {
  at: number;
  peak: Resources;
  used: Resources;
  total: Resources;
}

interface Cluster {
  now: number;
  release: string;
  started_at: number;
  usage: Second[];
  ended: { succeeded: number; failed: number; killed: number };
  node_states: string[];
  queues: Queue[];
  applications: Row[];
}

interface Queue {
  name: string;
  is_leaf: boolean;
  state: string;
  capacity: number;
  maximum_capacity: number;
  fifo: boolean;
  guaranteed: Resources;
  maximum: Resources;
  used: Resources;
  running_applications: number;
  waiting_applications: number;
  pending_containers: number;
  users: { name: string; used: Resources; applications: number }[];
}

interface NodeReport {
  id: string;
  state: string;
  problem: string | null;
  rack: string;
  label: string;
  version: string;
  capacity: Resources;
  used: Resources;
  containers: number;
  last_heard: number;
}

interface Row {
  id: string;
  name: string;
  kind: string;
  user: string;
  queue: string;
  state: string;
  final_status: string;
  progress: number;
  submitted_at: number;
  finished_at: number | null;
  allocated: Resources;
  waiting: string | null;
}

interface ApplicationReport extends Row {
  attempt: string;
  priority: number;
  tags: string[];
  label: string;
  deadline: number | null;
  master_node: string | null;
  failed_attempts: Exit[];
  requests: { is_master: boolean; resources: Resources; count: number; waited: number; reason: string }[];
  exit: Exit | null;
}

interface Container {
  id: string;
  node: string;
  resources: Resources;
  status: string;
  granted_at: number;
  finished_at: number | null;
  exit: Exit | null;
}

/** An application, for someone who may not view it. */
interface Outline {
  now: number;
  /** When the ResourceManager began to lead. */
  term: number;
  report: ApplicationReport;
  may_kill: boolean;
}

interface Application extends Outline {
  containers: Container[];
  has_unlisted_containers: boolean;
  submitted: {
    module: string;
    args: string[];
    env: Record<string, string>;
    settings: Record<string, string>;
    folders: string[];
    is_cut: boolean;
  };
  work: Work;
  is_history_cut: boolean;
  running_tasks: Pick<Task, "stage" | "partition" | "attempt" | "executor" | "started">[];
  recorded_tasks: number;
}

/** Zeros are left out. */
interface Metrics {
  run_micros?: number;
  input_bytes?: number;
  output_bytes?: number;
  shuffle_written_bytes?: number;
  shuffle_local_bytes?: number;
  shuffle_remote_bytes?: number;
  spilled_bytes?: number;
  result_bytes?: number;
  input_records?: number;
  output_records?: number;
  shuffle_written_records?: number;
  shuffle_read_records?: number;
}

interface Work {
  began: number;
  executors: Record<string, Executor>;
  queries: { latest: Record<string, Query>; count: number };
  jobs: Record<string, Job>;
  stages: Record<string, Stage>;
  counts: {
    executors: number;
    jobs: number;
    stages: number;
    succeeded_tasks: number;
    failed_tasks: number;
    totals: Metrics;
  };
  /** Of every attempt. `unlisted` counts the saves after those in the list. */
  outputs: { saves: Save[]; unlisted: number };
}

interface Save {
  path: string;
  published: number;
  rows: number;
  files: number;
  bytes: number;
  partitions: number;
}

interface Executor {
  container: string;
  node: string;
  resources: Resources;
  added: number;
  removed: number | null;
  removal: string | null;
  status: string;
  succeeded: number;
  failed: number;
  killed: number;
  totals: Metrics;
}

interface Query {
  /** The start of its text. */
  name: string;
  started: number;
  ended: number | null;
  failure: string | null;
}

interface QueryDetails {
  text: string;
  is_text_cut: boolean;
  plan: QueryStage[];
  is_plan_cut: boolean;
}

interface QueryStage {
  name: string;
  tasks: number;
  /** Each comes before its inputs. */
  operators: QueryOperator[];
}

interface QueryOperator {
  depth: number;
  name: string;
  detail: string;
  rows: number;
  micros: number;
}

interface Job {
  query: number | null;
  name: string;
  snapshot: { bytes: number; changed_bytes: number };
  started: number;
  ended: number | null;
  failure: string | null;
}

interface Stage {
  job: number;
  query: number | null;
  name: string;
  parents: number[];
  tasks: number;
  succeeded: number;
  failed: number;
  killed: number;
  /** For the successful tasks that are not listed, how many took about each time. */
  other_durations: Record<string, number>;
  started: number;
  ended: number | null;
  failure: string | null;
  totals: Metrics;
}

type TaskRow = [number, number, number, number, number, string, string | null, Metrics];

/** Values in rising order, each with how many tasks have it. */
type Spread = [number, number][];

interface Task {
  stage: number;
  partition: number;
  attempt: number;
  executor: number;
  started: number;
  ended: number;
  status: string;
  failure: string | null;
  metrics: Metrics;
  /** Then `ended` is now, or when the application ended. */
  isUnfinished?: boolean;
}

/** One of an application's pages, which all have the same heading. */
interface Tab {
  load?(application: Application): Promise<void>;
  view(application: Application): Child;
}

interface Chunk {
  container: string;
  stream: "stdout" | "stderr";
  text: string;
}

interface Span {
  name: string;
  depth: number;
  start: number;
  time: number;
  own_time: number;
  is_users: boolean;
}

interface Column<T> {
  title: string;
  cell(item: T): Child;
  /** A column that has this can be sorted, and is set as numbers are. */
  value?(item: T): number;
  class?: string;
}
