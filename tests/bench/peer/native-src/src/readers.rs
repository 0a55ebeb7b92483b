//! Reads a folder of orders into a struct, a file to a thread, and adds up their quantities.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::{BufRead, BufReader};
use std::path::Path;

use chrono::{DateTime, Utc};
use parquet::column::reader::{ColumnReaderImpl, get_typed_column_reader};
use parquet::data_type::{ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};
use rayon::prelude::*;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const BUFFER: usize = 256 << 10;
const BATCH: usize = 4096;

#[derive(serde::Deserialize)]
#[expect(dead_code, reason = "every field is decoded, as in the job")]
struct Order {
    id: i64,
    placed: DateTime<Utc>,
    customer: String,
    product: String,
    quantity: u64,
    price: f64,
}

pub fn total(format: &str, dir: &Path) -> Result<u64> {
    let read = match format {
        "csv" => csv,
        "json" => json,
        "parquet" => parquet,
        _ => return Err(format!("unknown format {format}").into()),
    };
    let files = fs::read_dir(dir)?.collect::<std::io::Result<Vec<_>>>()?;
    let parts = files.par_iter().filter(|file| file.file_name().as_encoded_bytes().starts_with(b"part-"));
    parts.map(|part| read(File::open(part.path())?)).sum()
}

fn csv(file: File) -> Result<u64> {
    let mut reader = csv::ReaderBuilder::new().buffer_capacity(BUFFER).from_reader(file);
    reader.deserialize::<Order>().map(|order| Ok(black_box(order?).quantity)).sum()
}

fn json(file: File) -> Result<u64> {
    let (mut reader, mut line, mut total) = (BufReader::with_capacity(BUFFER, file), String::new(), 0);
    while reader.read_line(&mut line)? > 0 {
        total += black_box(serde_json::from_str::<Order>(&line)?).quantity;
        line.clear();
    }
    Ok(total)
}

fn parquet(file: File) -> Result<u64> {
    let (reader, mut total) = (SerializedFileReader::new(file)?, 0);
    for group in 0..reader.num_row_groups() {
        let group = &*reader.get_row_group(group)?;
        let [id, placed, quantity] = [0, 1, 4].map(|at| Column::<Int64Type>::new(group, at));
        let [customer, product] = [2, 3].map(|at| Column::<ByteArrayType>::new(group, at));
        let (mut id, mut placed, mut customer, mut product) = (id?, placed?, customer?, product?);
        let (mut quantity, mut price) = (quantity?, Column::<DoubleType>::new(group, 5)?);
        for _ in 0..group.metadata().num_rows() {
            let order = Order {
                id: *id.next()?,
                placed: DateTime::from_timestamp_micros(*placed.next()?).ok_or("a time is out of range")?,
                customer: customer.next()?.as_utf8()?.into(),
                product: product.next()?.as_utf8()?.into(),
                quantity: *quantity.next()? as u64,
                price: *price.next()?,
            };
            total += black_box(order).quantity;
        }
    }
    Ok(total)
}

/// A column without nulls, which is read in batches.
struct Column<T: DataType> {
    reader: ColumnReaderImpl<T>,
    values: Vec<T::T>,
    taken: usize,
}

impl<T: DataType> Column<T> {
    fn new(group: &dyn RowGroupReader, at: usize) -> Result<Self> {
        Ok(Self {
            reader: get_typed_column_reader(group.get_column_reader(at)?),
            values: Vec::new(),
            taken: 0,
        })
    }

    fn next(&mut self) -> Result<&T::T> {
        if self.taken == self.values.len() {
            self.values.clear();
            self.taken = 0;
            self.reader.read_records(BATCH, Some(&mut Vec::new()), None, &mut self.values)?;
        }
        self.taken += 1;
        Ok(&self.values[self.taken - 1])
    }
}
