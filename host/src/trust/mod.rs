//! Who is who: the cluster's certificate authority, the identities it issues, and their files.

mod authority;
mod cluster_file;
mod identity;
#[cfg(test)]
mod tests;

pub use authority::Authority;
pub use cluster_file::{ClusterFile, Credentials};
pub use identity::{Identity, Role};
