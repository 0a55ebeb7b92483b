//! The tests' Spark jobs. The first argument picks one.

mod busy;
mod closures;
mod failures;
mod inputs;
mod lineage;
mod memory;
mod operators;
mod paths;
mod randomness;
mod sharing;
mod tables;

use std::collections::BTreeMap;
use std::io::BufRead;
use std::time::Duration;
use std::{env, fs, io, thread};

use nmhost_sdk::{Output, SparkContext};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result {
    let arguments = Vec::from_iter(env::args().skip(1));
    let words = Vec::from_iter(arguments.iter().map(String::as_str));
    if words == ["no-context"] {
        thread::sleep(Duration::from_secs(3600));
    }
    if let ["write-without-context", path] = words[..] {
        return Ok(paths::write(path)?);
    }
    let sc = SparkContext::new()?;
    match words[..] {
        ["closures"] => closures::run_on_two_executors(&sc)?,
        ["busy"] => busy::on_two_executors(&sc)?,
        ["forks"] => closures::show_what_forks_inherit(&sc)?,
        ["actions", count] => closures::run_small_actions(&sc, count.parse()?)?,
        ["operators", seeds, most] => operators::compare(&sc, seeds.parse()?, most.parse()?)?,
        ["settings", key] => println!("{:?} {:?}", SparkContext::class(), sc.conf(key)),
        ["hold-until", file] => sharing::hold_until(&sc, file)?,
        ["read-cached"] => sharing::read_cached(&sc)?,
        ["profiles", ref sizes @ ..] => sharing::try_profiles(&sc, sizes),
        ["succeed-on-try", number, folder] => sharing::succeed_on_try(&sc, number.parse()?, folder)?,
        ["inputs", ref rest @ ..] => inputs::run(&sc, rest)?,
        ["lineage", ref rest @ ..] => lineage::run(&sc, rest)?,
        ["tables", ref rest @ ..] => tables::run(&sc, rest)?,
        ["distinct-draws"] => randomness::count_distinct_draws(&sc)?,
        ["draw-in-retry", folder] => randomness::draw_again_in_a_retry(&sc, folder)?,
        ["draw-later"] => randomness::draw_again_in_a_later_action(&sc)?,
        ["hash-order"] => randomness::use_hash_order_twice(&sc)?,
        ["write-everywhere", ref paths @ ..] => paths::write_everywhere(&sc, paths)?,
        ["working-directory", file] => paths::show_working_directory(&sc, file)?,
        ["copy-in", folder, from, to] => paths::copy_after_moving(&sc, folder, from, to)?,
        ["collect-beside", held, wanted] => memory::collect_beside(&sc, held.parse()?, wanted.parse()?)?,
        ["sort-beside", held] => memory::sort_beside(&sc, held.parse()?)?,
        ["shuffle-after", file] => sharing::shuffle_after(&sc, file)?,
        ["straggle", tasks, file] => sharing::straggle(&sc, tasks.parse()?, file)?,
        ["make-files", folder, tasks] => paths::make_files(&sc, folder, tasks.parse()?)?,
        ["pipe", count, ref command @ ..] => {
            let lines =
                sc.range(0..count.parse()?, 3).map(|n| format!("line {n}")).pipe(command.iter().copied());
            println!("{} {:?}", lines.count()?, lines.take(2)?);
        }
        ["save-and-report", folder] => {
            sc.range(0..100_000, 4).save_as_text_file(format!("{folder}/numbers"))?;
            fs::write(format!("{folder}/report.txt"), "done")?;
        }
        ["fail", how] => failures::fail(&sc, how)?,
        ["echo", name, ref rest @ ..] => {
            println!("{rest:?}\n{:?}", env::var(name));
            println!("{}", in_a_task(&sc, || format!("{:?}", env::var(name)))?);
        }
        ["chain", length] => {
            let chain = (0..length.parse::<u32>()?).fold(sc.range(0..1, 1), |rdd, _| rdd.map(|n| n + 1));
            println!("{}", chain.sum()?);
        }
        ["count-lines", ref paths @ ..] => {
            for path in paths {
                println!("{}", sc.text_file(path).count()?);
            }
        }
        ["cat", ref paths @ ..] => {
            for path in paths {
                let text = fs::read_to_string(path)?;
                assert_eq!(in_a_task(&sc, || fs::read_to_string(path).unwrap())?, text);
                print!("{text}");
            }
        }
        ["save", path, count, partitions, how] => {
            let count = count.parse()?;
            let mut numbers = sc.range(0..count, partitions.parse()?);
            if how == "after-an-empty-part" {
                numbers = sc.range(0..0, 1).union(&numbers);
            }
            let checked = numbers.map(|number| {
                assert!(how != "fail" || number + 1 < count, "the last item is bad");
                number
            });
            checked.save_as_text_file(path)?;
        }
        ["overwrite", input, output, bad] => {
            let checked = sc.text_file(input).map(|line| {
                assert!(line != bad, "this line is bad");
                line
            });
            checked.save_as_text_file(Output::from(output).overwrite())?;
        }
        ["print-objects", path] => {
            type Item = (i64, Option<f64>, std::result::Result<Duration, String>, BTreeMap<char, Vec<bool>>);
            sc.object_file::<Item>(path).collect()?.iter().for_each(|item| println!("{item:?}"));
        }
        ["shout"] => {
            println!("reading");
            for line in io::stdin().lock().lines() {
                let line = line?;
                println!("{}", in_a_task(&sc, || line.to_uppercase())?);
            }
        }
        ["spin-in-tasks"] => {
            println!("spinning");
            sc.parallelize(vec![0, 1], 2)
                .filter(|_| (0u64..).any(|n| std::hint::black_box(n) == u64::MAX))
                .count()?;
        }
        _ => panic!("no such job: {arguments:?}"),
    }
    Ok(())
}

fn in_a_task(sc: &SparkContext, work: impl Fn() -> String + Sync) -> Result<String> {
    Ok(sc.parallelize(vec![()], 1).map(|()| work()).collect()?.remove(0))
}
