//! Failures as the statuses from which PySpark makes its exceptions.

use std::collections::VecDeque;

use nmhost_protocol::connect::Failure;
use prost::Message;
use tonic::{Code, Status};

use crate::messages::{AnyErrorInfo, ErrorDetails, ErrorInfo, FetchErrorDetailsResponse, RpcStatus};

/// A status travels in headers, of which a client takes 8 KiB. It fetches a longer message with a call.
const MAX_STATUS_BYTES: usize = 1000;
const MAX_KEPT: usize = 16;

/// A failure of the server's own.
pub fn failure(class: &str, message: impl std::fmt::Display) -> Failure {
    Failure {
        exception: "org.apache.spark.SparkException".into(),
        class: class.into(),
        message: format!("[{class}] {message}"),
    }
}

pub fn status(failure: &Failure, error_id: Option<u64>) -> Status {
    let cut = |text: &str, bytes| text[..text.floor_char_boundary(bytes)].to_owned();
    let (message, exception) = (cut(&failure.message, MAX_STATUS_BYTES), cut(&failure.exception, 200));
    let metadata = [("classes", format!("[{exception:?}]")), ("errorClass", cut(&failure.class, 200))];
    let metadata = metadata.into_iter().chain(error_id.map(|id| ("errorId", id.to_string())));
    let info = ErrorInfo {
        reason: exception,
        domain: "org.apache.spark".into(),
        metadata: metadata.map(|(key, value)| (key.into(), value)).collect(),
    };
    let info =
        AnyErrorInfo { type_url: "type.googleapis.com/google.rpc.ErrorInfo".into(), value: Some(info) };
    let details = RpcStatus { code: Code::Internal as i32, message: message.clone(), details: vec![info] };
    Status::with_details(Code::Internal, message, details.encode_to_vec().into())
}

/// A session's latest failures whose messages did not fit in their statuses.
#[derive(Default)]
pub struct LongFailures(VecDeque<(u64, Failure)>);

impl LongFailures {
    pub fn status(&mut self, failure: &Failure) -> Status {
        let id = (failure.message.len() > MAX_STATUS_BYTES).then(rand::random);
        id.into_iter().for_each(|id| self.0.push_front((id, failure.clone())));
        self.0.truncate(MAX_KEPT);
        status(failure, id)
    }

    pub fn details(&self, error_id: &str) -> FetchErrorDetailsResponse {
        let found = self.0.iter().find(|(id, _)| id.to_string() == error_id);
        let details = found.map(|(_, it)| ErrorDetails {
            error_type_hierarchy: vec![it.exception.clone()],
            message: it.message.clone(),
        });
        FetchErrorDetailsResponse {
            root_error_idx: details.as_ref().map(|_| 0),
            errors: details.into_iter().collect(),
        }
    }
}
