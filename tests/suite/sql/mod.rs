//! `nmhost sql`. The answers of queries are compared with other engines' in `tests/interop/sql`.

mod execution;
mod files;
mod limits;
mod prompt;
mod scripts;
mod tables;
