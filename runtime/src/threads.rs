//! The guest threads: one per CPU, shared between sandboxes in proportion to their cores.
//!
//! Each sandbox has a virtual time, the CPU time it has used divided by its cores, and the task with
//! the earliest runs next. A slice ends with the epoch: every [`TICK`], and whenever a task wakes to
//! find all threads busy. So a guest that mostly sleeps runs at once, however many others spin.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{io, thread};

use async_task::{Runnable, ScheduleInfo, Task, WithInfo};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::runtime::Handle;
use wasmtime::Engine;

use crate::engine::Tier;

pub(crate) const TICK: Duration = Duration::from_millis(4);
/// The most virtual nanoseconds that a sandbox can save up by sleeping.
const MAX_CREDIT: u64 = 10_000_000;

thread_local! {
    /// The epoch in which this thread's slice began.
    static SLICE_EPOCH: Cell<u64> = const { Cell::new(0) };
    /// The last tick that has been counted, or that came before this slice.
    static LAST_COUNTED_TICK: Cell<u64> = const { Cell::new(0) };
}

/// Owns the threads, which end when the last sandbox and task have gone.
pub(crate) struct GuestThreads(Arc<ThreadPool>);

struct ThreadPool {
    queue: Mutex<RunQueue>,
    work: Condvar,
    activity: Condvar,
    epoch: AtomicU64,
    /// Counts clock ticks. Unlike the epoch, it does not advance when a task wakes.
    ticks: AtomicU64,
    /// One for each tier.
    engines: [OnceLock<Engine>; 2],
    tokio: Handle,
}

#[derive(Default)]
struct RunQueue {
    /// By virtual time, then by arrival.
    ready: BTreeMap<(u64, u64), (Runnable, Arc<CpuAccount>)>,
    arrivals: u64,
    /// The virtual time of the pool as a whole. It never goes back.
    now: u64,
    /// The summed weights of ready and running tasks.
    load: u64,
    running: usize,
    ticker_asleep: bool,
    closed: bool,
}

struct CpuAccount {
    weight: u64,
    /// Changed only under the queue's lock.
    virtual_time: AtomicU64,
}

impl GuestThreads {
    pub fn new(tokio: Handle) -> Arc<Self> {
        Arc::new(Self(Arc::new(ThreadPool {
            queue: Mutex::new(RunQueue { now: MAX_CREDIT, ..RunQueue::default() }),
            work: Condvar::new(),
            activity: Condvar::new(),
            epoch: AtomicU64::new(0),
            ticks: AtomicU64::new(0),
            engines: Default::default(),
            tokio,
        })))
    }

    pub fn start(&self) -> io::Result<()> {
        for _ in 0..thread::available_parallelism()?.get() {
            let pool = self.0.clone();
            thread::Builder::new().name("guest".into()).spawn(move || pool.work())?;
        }
        let pool = self.0.clone();
        thread::Builder::new().name("epoch".into()).spawn(move || pool.tick()).map(drop)
    }

    /// Makes the end of a slice interrupt this engine's guests.
    pub fn interrupt(&self, tier: Tier, engine: &Engine) {
        self.0.engines[tier as usize].get_or_init(|| engine.clone());
    }
}

impl Drop for GuestThreads {
    fn drop(&mut self) {
        self.0.queue.lock().closed = true;
        self.0.work.notify_all();
        self.0.activity.notify_all();
    }
}

impl ThreadPool {
    fn enqueue(&self, task: Runnable, account: Arc<CpuAccount>, yielded: bool) {
        let mut queue = self.queue.lock();
        let time = account.virtual_time.load(Relaxed).max(queue.now - MAX_CREDIT);
        account.virtual_time.store(time, Relaxed);
        queue.arrivals += 1;
        queue.load += account.weight;
        let key = (time, queue.arrivals);
        queue.ready.insert(key, (task, account));
        drop(queue);
        // The thread that a task has just yielded is about to look at the queue itself.
        if !yielded && !self.work.notify_one() {
            self.end_slices();
        }
    }

    fn end_slices(&self) {
        self.epoch.fetch_add(1, Relaxed);
        self.engines.iter().filter_map(OnceLock::get).for_each(Engine::increment_epoch);
    }

    fn work(&self) {
        let _tokio = self.tokio.enter();
        let mut queue = self.queue.lock();
        while !queue.closed {
            let Some(((time, _), (task, account))) = queue.ready.pop_first() else {
                self.work.wait(&mut queue);
                continue;
            };
            queue.now = queue.now.max(time);
            queue.running += 1;
            if std::mem::take(&mut queue.ticker_asleep) {
                self.activity.notify_one();
            }
            SLICE_EPOCH.set(self.epoch.load(Relaxed));
            LAST_COUNTED_TICK.set(self.ticks.load(Relaxed));
            MutexGuard::unlocked(&mut queue, || task.run());
            queue.running -= 1;
            queue.load -= account.weight;
        }
    }

    fn bill(&self, account: &CpuAccount, used: Duration) {
        let nanos = used.as_nanos() as u64;
        let mut queue = self.queue.lock();
        account.virtual_time.fetch_add(nanos / account.weight, Relaxed);
        // Time passes for all, so that a stream of new sandboxes cannot starve an old one.
        queue.now += nanos / queue.load.max(1);
    }

    fn tick(&self) {
        let mut queue = self.queue.lock();
        let mut seen = 0;
        while !queue.closed {
            if queue.running == 0 && queue.arrivals == seen {
                queue.ticker_asleep = true;
                self.activity.wait(&mut queue);
            }
            seen = queue.arrivals;
            MutexGuard::unlocked(&mut queue, || {
                thread::sleep(TICK);
                self.ticks.fetch_add(1, Relaxed);
                self.end_slices();
            });
        }
    }
}

/// One sandbox's share of the guest threads.
#[derive(Clone)]
pub(crate) struct CpuShare {
    threads: Arc<GuestThreads>,
    account: Arc<CpuAccount>,
}

impl CpuShare {
    /// A sandbox without cores, such as a master's, counts as having one.
    pub fn new(threads: &Arc<GuestThreads>, cores: u32) -> Self {
        let account = CpuAccount { weight: cores.max(1).into(), virtual_time: AtomicU64::new(0) };
        Self { threads: threads.clone(), account: Arc::new(account) }
    }

    pub fn spawn<F>(&self, work: F) -> Spawned<F::Output>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        let (payer, mut work) = (self.clone(), Box::pin(work));
        // Billed inside the poll, since a task that yields is queued again before `run` returns.
        let billed = poll_fn(move |cx| {
            let began = Instant::now();
            let poll = work.as_mut().poll(cx);
            payer.threads.0.bill(&payer.account, began.elapsed());
            poll
        });
        let share = self.clone();
        let schedule = WithInfo(move |task, info: ScheduleInfo| {
            share.threads.0.enqueue(task, share.account.clone(), info.woken_while_running);
        });
        let (first, task) = async_task::Builder::new().propagate_panic(true).spawn(|()| billed, schedule);
        first.schedule();
        Spawned(task)
    }

    // Never inlined: a fiber may move between threads, so the thread-local's address must not be kept.
    #[inline(never)]
    pub fn slice_is_over(&self) -> bool {
        SLICE_EPOCH.get() != self.threads.0.epoch.load(Relaxed)
    }

    /// The ticks of this slice that have not been taken yet. Never inlined, for the same reason.
    #[inline(never)]
    pub fn take_ticks(&self) -> u32 {
        let ticks = self.threads.0.ticks.load(Relaxed);
        ticks.saturating_sub(LAST_COUNTED_TICK.replace(ticks)) as u32
    }

    /// Yields the thread if the time slice is over. Host code must call this, since it has no epoch checks.
    pub async fn yield_if_slice_is_over(&self) {
        if self.slice_is_over() {
            tokio::task::yield_now().await;
        }
    }
}

/// Work on the guest threads. Dropping it cancels the work; a panic in it resumes in whoever awaits it.
#[must_use = "dropping it cancels the work"]
pub struct Spawned<T>(Task<T>);

impl<T> Future for Spawned<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        Pin::new(&mut self.0).poll(cx)
    }
}
