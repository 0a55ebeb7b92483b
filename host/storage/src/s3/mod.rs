//! S3. The operator names the endpoints, and the tenant brings the credentials, as `AWS_*` variables.
//!
//! Nothing is taken from the node's own environment or from an instance's metadata, and no redirect is followed.

mod copy;
mod endpoint;
mod errors;
mod input;
mod listing;
mod output;
mod table;
mod throttling;
mod tree;
mod upload;
mod v1_journal;

use std::collections::HashMap;
use std::time::Duration;

pub use endpoint::S3Endpoint;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
pub use input::ObjectReader;
use nmhost_protocol::abi::{ErrorKind, HostError};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{BackoffConfig, ObjectStore, ObjectStoreExt, RetryConfig};
pub use output::{S3Output, inputs_within};
use parking_lot::Mutex;
pub use upload::Upload;

use self::endpoint::Http;

const SCHEMES: [&str; 2] = ["s3://", "s3a://"];
/// The most requests that one operation has in flight.
const AT_ONCE: usize = 16;

/// One attempt's use of S3, on one host.
pub struct S3 {
    variables: HashMap<String, String>,
    endpoints: Shared<BoxFuture<'static, Result<Vec<S3Endpoint>, HostError>>>,
    /// The uploads that were begun on this host, and are not known to be published.
    uploads: Mutex<HashMap<String, Object>>,
}

/// A key or a prefix, with the client for its bucket.
#[derive(Clone)]
struct Object {
    store: AmazonS3,
    endpoint: S3Endpoint,
    /// The bucket as the job wrote it, such as `s3://bucket`.
    bucket: String,
    key: Path,
    signed: bool,
}

pub fn names(path: &str) -> bool {
    SCHEMES.iter().any(|scheme| path.starts_with(scheme))
}

fn invalid(message: String) -> HostError {
    HostError::new(ErrorKind::Invalid, message)
}

/// Waits for every request even if one fails, so that none takes effect after a clean-up.
async fn all<T>(requests: Vec<impl Future<Output = Result<T, HostError>>>) -> Result<Vec<T>, HostError> {
    stream::iter(requests).buffered(AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
}

/// Splits a URL into its bucket name and its key.
fn split(path: &str) -> Option<(&str, &str)> {
    let rest = SCHEMES.iter().find_map(|scheme| path.strip_prefix(scheme))?;
    Some(rest.split_once('/').unwrap_or((rest, "")))
}

impl S3 {
    /// `endpoints` is awaited on first use.
    pub fn new(
        env: &[(String, String)],
        endpoints: impl Future<Output = Result<Vec<S3Endpoint>, HostError>> + Send + 'static,
    ) -> Self {
        let own = env.iter().filter(|(name, value)| name.starts_with("AWS_") && !value.trim().is_empty());
        Self {
            variables: own.map(|(name, value)| (name.clone(), value.trim().into())).collect(),
            endpoints: endpoints.boxed().shared(),

            uploads: Mutex::default(),
        }
    }

    /// Returns the bucket's client and the prefix, for a daemon's own files. Containers wait for those files, so a
    /// throttled request fails without waiting, and the caller tries again later.
    pub async fn store_at(&self, path: &str) -> Result<(AmazonS3, Path), HostError> {
        self.connect(path, Http { waits_when_throttled: false })
            .await
            .map(|object| (object.store, object.key))
    }

    async fn object(&self, path: &str) -> Result<Object, HostError> {
        self.connect(path, Http { waits_when_throttled: true }).await
    }

    async fn connect(&self, path: &str, http: Http) -> Result<Object, HostError> {
        let (name, key) = split(path).ok_or_else(|| invalid(format!("{path} is not on S3")))?;
        let plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if !name.starts_with(char::is_alphanumeric) || !name.chars().all(plain) {
            return Err(invalid(format!("{path} names no bucket; write it like s3://bucket/key")));
        }
        let bucket = path[..path.len() - key.len()].trim_end_matches('/').to_owned();
        let key = Path::parse(key)
            .map_err(|error| invalid(format!("{path} is not a key that can be used: {error}")))?;
        let endpoint = endpoint::choose(&self.endpoints.clone().await?, &self.variables)?;

        let backoff = BackoffConfig {
            init_backoff: Duration::from_millis(50),
            max_backoff: Duration::from_secs(1),
            base: 2.0,
        };
        let mut builder = AmazonS3Builder::new()
            .with_endpoint(endpoint.to_string())
            .with_bucket_name(name)
            .with_http_connector(http)
            .with_retry(RetryConfig { backoff, max_retries: 5, retry_timeout: Duration::from_secs(4) });
        if let Some(region) = self.variable("AWS_REGION")?.or(self.variable("AWS_DEFAULT_REGION")?) {
            builder = builder.with_region(region);
        }
        if let Some(token) = self.variable("AWS_SESSION_TOKEN")? {
            builder = builder.with_token(token);
        }
        let (id, secret) = (self.variable("AWS_ACCESS_KEY_ID")?, self.variable("AWS_SECRET_ACCESS_KEY")?);
        if id.is_some() != secret.is_some() {
            return Err(invalid("give both --env AWS_ACCESS_KEY_ID and --env AWS_SECRET_ACCESS_KEY".into()));
        }
        // Always set a key, even an empty one. Otherwise the builder would fetch the node's from instance metadata.
        let builder =
            builder.with_access_key_id(id.unwrap_or("")).with_secret_access_key(secret.unwrap_or(""));
        let store = builder.with_skip_signature(id.is_none()).build();
        let store =
            store.map_err(|error| HostError::new(ErrorKind::Io, format!("cannot use S3: {error}")))?;
        Ok(Object { store, endpoint, bucket, key, signed: id.is_some() })
    }

    /// Returns a variable after validating it, because these values go into HTTP headers.
    fn variable(&self, name: &str) -> Result<Option<&str>, HostError> {
        match self.variables.get(name) {
            Some(value) if !value.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Err(invalid(format!("{name} holds a space or a character that is not ASCII; copy it again")))
            }
            value => Ok(value.map(String::as_str)),
        }
    }
}

impl Object {
    fn at(&self, key: Path) -> Self {
        Self { key, ..self.clone() }
    }

    /// What is at a path within this folder. The path cannot lead out of it, even if it comes from another's journal.
    fn child(&self, path: &str) -> Result<Self, HostError> {
        let key = Path::parse(format!("{}/{path}", self.key));
        Ok(self.at(key.map_err(|error| invalid(format!("{} cannot hold {path:?}: {error}", self.path())))?))
    }

    /// The path of a key within this folder.
    fn relative<'k>(&self, key: &'k Path) -> &'k str {
        key.as_ref().get(self.key.as_ref().len()..).unwrap_or_default().trim_start_matches('/')
    }

    async fn delete(&self, paths: &[String]) -> Result<(), HostError> {
        /// The most keys that one request deletes.
        const PER_REQUEST: usize = 1000;
        for batch in paths.chunks(AT_ONCE * PER_REQUEST) {
            let keys = batch
                .iter()
                .map(|path| Ok(Ok(self.child(path)?.key)))
                .collect::<Result<Vec<_>, HostError>>()?;
            let deleted = self.store.delete_stream(stream::iter(keys).boxed());
            deleted.try_collect::<Vec<_>>().await.map_err(|error| self.failed(error))?;
        }
        Ok(())
    }

    async fn read(&self) -> Result<Option<Vec<u8>>, HostError> {
        let got = match self.store.get(&self.key).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            got => got.map_err(|error| self.failed(error))?,
        };
        crate::check_log_size(&self.path(), got.meta.size)?;
        Ok(Some(got.bytes().await.map_err(|error| self.failed(error))?.into()))
    }

    fn path(&self) -> String {
        format!("{}/{}", self.bucket, self.key)
    }
}
