//! The read-only page of recent runs.

use axum::Router;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::http::Api;

pub(crate) fn routes(_api: &Api) -> Router {
    Router::new()
}

/// The page of recent runs.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PageConfig {}
