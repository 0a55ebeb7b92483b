//! Turns a failed request into its cause and remedy.

use std::error::Error;

use nmhost_protocol::abi::{ErrorKind, HostError};
use object_store::client::HttpError;

use super::Object;

const MAX_DETAIL: usize = 600;
const KEYS: &str = "--env AWS_ACCESS_KEY_ID --env AWS_SECRET_ACCESS_KEY";

impl Object {
    pub(super) fn failed(&self, error: object_store::Error) -> HostError {
        let (path, endpoint, text) = (self.path(), &self.endpoint, error.to_string());
        let causes = || std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
        // A failed listing has S3's code only in its text.
        let says = |code: &str| text.contains(&format!("<Code>{code}</Code>"));
        let denied = says("AccessDenied")
            || matches!(
                error,
                object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. }
            );
        let (kind, message) = if says("NoSuchBucket") {
            (
                ErrorKind::NotFound,
                format!(
                    "the bucket {} does not exist at {endpoint}; create it, or check its name",
                    self.bucket
                ),
            )
        } else if says("InvalidAccessKeyId") {
            (ErrorKind::Denied, format!("{endpoint} does not know the access key; check AWS_ACCESS_KEY_ID"))
        } else if says("SignatureDoesNotMatch") {
            (ErrorKind::Denied, format!("{endpoint} refused the secret key; check AWS_SECRET_ACCESS_KEY"))
        } else if says("AuthorizationHeaderMalformed") || text.contains("redirect") {
            (
                ErrorKind::Denied,
                format!("{} is in another region than {endpoint}'s; check AWS_REGION", self.bucket),
            )
        } else if denied && !self.signed {
            (
                ErrorKind::Denied,
                format!("{endpoint} refused access to {path} without credentials; give {KEYS}"),
            )
        } else if denied {
            (
                ErrorKind::Denied,
                format!("{endpoint} refused these credentials for {path}; check {KEYS}, and their rights"),
            )
        } else if matches!(error, object_store::Error::NotFound { .. }) {
            (ErrorKind::NotFound, format!("{path} does not exist"))
        } else if causes().any(|cause| cause.is::<HttpError>()) {
            let cause = causes().last().map(|cause| cause.to_string()).unwrap_or_default();
            (
                ErrorKind::Io,
                format!("S3 at {endpoint} cannot be reached for {path} ({cause}); check that it is up"),
            )
        } else {
            (ErrorKind::Io, format!("{path}: {}", &text[..text.floor_char_boundary(MAX_DETAIL)]))
        };
        HostError::new(kind, message)
    }
}
