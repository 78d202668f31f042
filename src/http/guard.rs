//! `POST /v1/check`: allows or denies a call before the agent makes it.

use axum::Router;

use crate::http::Api;

pub(crate) fn routes(_api: &Api) -> Router {
    Router::new()
}
