//! An ApplicationMaster of one's own: four containers race to find a factor of a number.
//!
//! `nmhost submit --framework factor.wasm 10967535067` prints `10967535067 = 104723 * 104729`.
//! For a prime it exits with 1.

use std::collections::HashSet;
use std::env;
use std::error::Error;

use nmhost_sdk::framework::{ApplicationMaster, Cause, Event, Exit, Launch, Resources};

const WORKERS: u64 = 4;
const SIZE: Resources = Resources::new(16 << 20, 1);
const NOT_FOUND: i32 = 3;

fn main() -> Result<(), Box<dyn Error>> {
    let number = env::args().nth(1).ok_or("usage: factor NUMBER")?.parse()?;
    match env::var("FACTOR_WORKER") {
        Ok(worker) => search(number, worker.parse()?),
        Err(_) => {
            let mut master = ApplicationMaster::register()?;
            let exit = lead(&mut master, number)?;
            master.unregister(exit)
        }
    }
}

fn lead(master: &mut ApplicationMaster, number: u64) -> Result<Exit, Box<dyn Error>> {
    let (mut running, mut started) = (HashSet::new(), 0);
    master.ask(SIZE, WORKERS);
    while started < WORKERS || !running.is_empty() {
        match master.next_event()? {
            Event::Granted(grant) => {
                // With no module named, the container runs this one.
                let launch = Launch::default()
                    .args([number.to_string()])
                    .env("FACTOR_WORKER", started.to_string())
                    .foreground();
                master.start(&grant, launch)?;
                running.insert(grant.container);
                started += 1;
            }
            Event::Completed { container, exit, .. } => {
                running.remove(&container);
                if exit.code != NOT_FOUND {
                    // A factor or a failure: either way the rest are not needed.
                    master.withdraw(SIZE);
                    running.into_iter().for_each(|container| master.release(container));
                    return Ok(exit);
                }
                master.report_progress((started - running.len() as u64) as f32 / WORKERS as f32);
            }
            Event::Refused { reason, .. } => return Ok(Exit::new(Cause::Refused, reason)),
            _ => {}
        }
    }
    Ok(Exit::with_code(1).with_message(format!("{number} has no factors")))
}

fn search(number: u64, worker: u64) -> ! {
    let mut candidates = (2 + worker..=number.isqrt()).step_by(WORKERS as usize);
    let Some(factor) = candidates.find(|factor| number.is_multiple_of(*factor)) else {
        std::process::exit(NOT_FOUND)
    };
    println!("{number} = {factor} * {}", number / factor);
    std::process::exit(0)
}
