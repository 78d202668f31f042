//! OTLP/HTTP answers in the encoding of the request.

use axum::Json;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use prost::Message;

use crate::http::Refusal;

const PROTOBUF: &str = "application/x-protobuf";

#[derive(Clone, Copy, Default)]
pub(in crate::http) enum Encoding {
    Protobuf,
    #[default]
    Json,
}

/// `google.rpc.Status`, the body of every refusal.
#[derive(Message, serde::Serialize)]
struct Status {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
}

impl Encoding {
    pub(in crate::http) fn of(headers: &HeaderMap) -> Option<Self> {
        let media_type = headers.get(header::CONTENT_TYPE)?.to_str().ok()?.split(';').next()?;
        match &*media_type.trim().to_ascii_lowercase() {
            PROTOBUF | "application/protobuf" => Some(Self::Protobuf),
            "application/json" => Some(Self::Json),
            _ => None,
        }
    }

    /// An export response without `partial_success`: everything was taken.
    pub(super) fn accept(self) -> Response {
        match self {
            Self::Protobuf => [(header::CONTENT_TYPE, PROTOBUF)].into_response(),
            Self::Json => Json(serde_json::json!({})).into_response(),
        }
    }

    pub(in crate::http) fn refuse(self, Refusal { status, message }: Refusal) -> Response {
        let body = Status { code: rpc_code(status), message };
        match self {
            Self::Protobuf => {
                Refusal::with_body(status, ([(header::CONTENT_TYPE, PROTOBUF)], body.encode_to_vec()))
            }
            Self::Json => Refusal::with_body(status, Json(body)),
        }
    }
}

fn rpc_code(status: StatusCode) -> i32 {
    match status {
        StatusCode::NOT_FOUND => 12,
        StatusCode::UNAUTHORIZED => 16,
        StatusCode::FORBIDDEN => 7,
        StatusCode::SERVICE_UNAVAILABLE => 14,
        StatusCode::INTERNAL_SERVER_ERROR => 13,
        _ => 3,
    }
}
