//! nmhost as its users meet it: real processes, real guests, and only what can be seen from outside.
//!
//! The binary is `$NMHOST`, or else `target/debug/nmhost`, which `make test` builds first. The guests are
//! built from `tests/suite/guests` on first use.

mod attempts;
mod bad_input;
mod changed_input;
mod chaos;
mod closures;
mod commit;
mod compiling;
mod confinement;
mod daemons;
mod docs;
mod durability;
mod etcd;
mod failures;
mod fixtures;
mod folders;
mod full_disks;
mod hidden_folders;
mod hostile_masters;
mod housekeeping;
mod jobs;
mod kill;
mod large_drivers;
mod limits;
mod lineage;
mod listing;
mod localization;
mod log_gaps;
mod new;
mod nodes;
mod operators;
mod placement;
mod profiles;
mod randomness;
mod restart;
mod restores;
mod s3;
mod s3_as_documented;
mod secrets;
mod settings;
mod shell;
mod sql;
mod standby;
mod stdin;
mod support;
mod sweeps;
mod tables;
mod tenants;
mod terminal;
mod test_clusters;
mod trust;
mod web;
mod working_directory;
mod yarn_commands;
