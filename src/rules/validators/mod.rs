//! The validators that a suite can name. A new one is a file here and a line in [`KINDS`].

mod http;
mod path;
mod schema;
mod sql;

pub(super) use http::HttpStatus;
pub(super) use schema::check_arguments;
pub(super) use sql::SqlSyntax;

use super::rule::Kind;

pub(super) const KINDS: &[Kind] = &[
    Kind::of::<schema::JsonSchemas>("JsonSchemaValidator"),
    Kind::of::<sql::Sql>("SqlValidator"),
    Kind::of::<HttpStatus>("HttpStatusValidator"),
];
