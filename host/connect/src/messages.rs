//! The few fields of Spark Connect's messages that the server reads and writes. The driver has the whole protocol.

use prost::Message;

/// Every request starts with its session's id.
#[derive(Message)]
pub struct AnyRequest {
    #[prost(string, tag = "1")]
    pub session_id: String,
}

#[derive(Message)]
pub struct ExecutePlanRequest {
    #[prost(string, optional, tag = "6")]
    pub operation_id: Option<String>,
    #[prost(string, repeated, tag = "7")]
    pub tags: Vec<String>,
}

#[derive(Message)]
pub struct ExecutePlanResponse {
    #[prost(string, tag = "1")]
    pub session_id: String,
    #[prost(string, tag = "12")]
    pub operation_id: String,
    #[prost(string, tag = "13")]
    pub response_id: String,
    #[prost(message, optional, tag = "14")]
    pub result_complete: Option<()>,
    #[prost(string, tag = "15")]
    pub server_side_session_id: String,
    #[prost(message, optional, tag = "18")]
    pub execution_progress: Option<ExecutionProgress>,
}

#[derive(Message)]
pub struct ExecutionProgress {
    #[prost(message, repeated, tag = "1")]
    pub stages: Vec<StageProgress>,
}

#[derive(Clone, Message)]
pub struct StageProgress {
    #[prost(int64, tag = "1")]
    pub stage_id: i64,
    #[prost(int64, tag = "2")]
    pub num_tasks: i64,
    #[prost(int64, tag = "3")]
    pub num_completed_tasks: i64,
    #[prost(bool, tag = "5")]
    pub done: bool,
}

#[derive(Message)]
pub struct ReattachExecuteRequest {
    #[prost(string, tag = "3")]
    pub operation_id: String,
    #[prost(string, optional, tag = "5")]
    pub last_response_id: Option<String>,
}

#[derive(Message)]
pub struct ReleaseExecuteRequest {
    #[prost(string, tag = "3")]
    pub operation_id: String,
    /// Without it, the whole operation is released.
    #[prost(message, optional, tag = "6")]
    pub release_until: Option<ReleaseUntil>,
}

#[derive(Message)]
pub struct ReleaseUntil {
    #[prost(string, tag = "1")]
    pub response_id: String,
}

/// With neither field, every operation is meant.
#[derive(Message)]
pub struct InterruptRequest {
    #[prost(string, optional, tag = "5")]
    pub operation_tag: Option<String>,
    #[prost(string, optional, tag = "6")]
    pub operation_id: Option<String>,
}

#[derive(Message)]
pub struct InterruptResponse {
    #[prost(string, repeated, tag = "2")]
    pub interrupted_ids: Vec<String>,
}

#[derive(Message)]
pub struct FetchErrorDetailsRequest {
    #[prost(string, tag = "3")]
    pub error_id: String,
}

#[derive(Message)]
pub struct FetchErrorDetailsResponse {
    #[prost(int32, optional, tag = "1")]
    pub root_error_idx: Option<i32>,
    #[prost(message, repeated, tag = "2")]
    pub errors: Vec<ErrorDetails>,
}

#[derive(Message)]
pub struct ErrorDetails {
    #[prost(string, repeated, tag = "1")]
    pub error_type_hierarchy: Vec<String>,
    #[prost(string, tag = "2")]
    pub message: String,
}

/// `google.rpc.Status`
#[derive(Message)]
pub struct RpcStatus {
    #[prost(int32, tag = "1")]
    pub code: i32,
    #[prost(string, tag = "2")]
    pub message: String,
    #[prost(message, repeated, tag = "3")]
    pub details: Vec<AnyErrorInfo>,
}

/// A `google.protobuf.Any` that holds an [`ErrorInfo`].
#[derive(Message)]
pub struct AnyErrorInfo {
    #[prost(string, tag = "1")]
    pub type_url: String,
    #[prost(message, optional, tag = "2")]
    pub value: Option<ErrorInfo>,
}

/// `google.rpc.ErrorInfo`
#[derive(Message)]
pub struct ErrorInfo {
    #[prost(string, tag = "1")]
    pub reason: String,
    #[prost(string, tag = "2")]
    pub domain: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub metadata: std::collections::BTreeMap<String, String>,
}
