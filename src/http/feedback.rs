//! `POST /v1/feedback`.

use axum::Router;

use crate::http::Api;

pub(crate) fn routes(_api: &Api) -> Router {
    Router::new()
}
