// What the docs' fragments take for granted, and what shows that they worked. See build.rs.

const FRAMES: &[Sample] = &[
    ("partitions", partitions),
    ("porting", porting),
    ("sales", sales),
    ("input_options", input_options),
    ("nightly", nightly),
    ("executor_sizes", executor_sizes),
    ("framework", framework),
];

fn partitions() -> Result<()> {
    use nmhost_sdk::Partitioner;
    let sc = SparkContext::new()?;
    let pairs = sc.parallelize(vec![(1u64, 2u64), (1, 3)], 2);
    let orders = sc.parallelize(vec![(7u64 << 61, 'o')], 1);
    let customers = sc.parallelize(vec![(7u64 << 61, 'c'), (1, 'd')], 1);
    // SAMPLE: pairs.shuffle_into(64)
    let place = joined.glom().collect()?.iter().position(|items| items.len() == 1);
    println!("{:?} {} {place:?}", sums.collect()?, sums.glom().count()?);
    Ok(())
}

fn porting() -> Result<()> {
    let (sc, path) = (SparkContext::new()?, "books");
    // SAMPLE: .shuffle_into(8)
    Ok(())
}

fn sales() -> Result<()> {
    use nmhost_sdk::Timestamp;
    use serde::{Deserialize, Serialize};
    let sc = SparkContext::new()?;
    // SAMPLE: save_as_parquet("priced")
    println!("{:?}", sc.parquet_file::<Sale>("priced").map(|sale| (sale.town, sale.price)).collect()?);
    Ok(())
}

fn input_options() -> Result<()> {
    use nmhost_sdk::Input;
    #[derive(serde::Deserialize)]
    struct Sale {
        town: String,
        price: f64,
    }
    let sc = SparkContext::new()?;
    // SAMPLE: Input::from("export.csv")
    println!("{:?} {}", sales.map(|sale| (sale.town, sale.price)).collect()?, skipped.value()?);
    Ok(())
}

fn nightly() -> Result<()> {
    use nmhost_sdk::{Date, Input, Output, Timestamp};
    #[derive(serde::Deserialize)]
    struct RawEvent {
        id: i64,
        time: Timestamp,
    }
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Event {
        id: i64,
        time: Timestamp,
        day: Date,
    }
    let (sc, day) = (SparkContext::new()?, "2031-05-17".parse::<Date>()?);
    // SAMPLE: json_bad_records::<RawEvent>
    println!("{:?} {:?}", saved.map(|event| event.id).collect()?, bad[0].line);
    Ok(())
}

fn executor_sizes() -> Result<()> {
    use nmhost_sdk::{Group, ResourceProfile};
    let samples = SparkContext::new()?.parallelize(vec![('a', 1u64), ('a', 2)], 2);
    let train = |(key, values): (char, Group<u64>)| (key, values.into_iter().sum::<u64>());
    // SAMPLE: ResourceProfile::new()
    println!("{models:?}");
    Ok(())
}

fn framework() -> Result<()> {
    use nmhost_sdk::framework::{ApplicationMaster, Cause, Event, Exit, Launch, Resources};
    if std::env::args().any(|argument| argument == "work") {
        std::process::exit(if SparkContext::class().as_deref() == Some("seven") { 7 } else { 8 });
    }
    // SAMPLE: ApplicationMaster::register()
}
