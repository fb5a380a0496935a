//! Why a request to the control plane failed, and how the API says so.

use axum::Json;
use axum::response::{IntoResponse, Response};
use gateway::DeployError;
use http::{HeaderValue, StatusCode, header};
use tenant_sdk::api::Problem;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The caller can be told the cause, and what to do next.
    #[error("{1}")]
    Refused(StatusCode, String),
    /// The cause may reveal the server's insides, so it goes to the server's log.
    #[error(transparent)]
    Internal(#[from] anyhow::Error),
}

/// Makes an [`Error::Refused`] of a status code's name and a formatted message.
macro_rules! refusal {
    ($status:ident, $($message:tt)*) => {
        $crate::error::Error::Refused(http::StatusCode::$status, format!($($message)*))
    };
}

/// Returns a [`refusal`].
macro_rules! refuse {
    ($($refusal:tt)*) => {
        return Err($crate::error::refusal!($($refusal)*))
    };
}

pub(crate) use {refusal, refuse};

impl Error {
    /// What a tenant may be told. An internal cause is logged instead.
    pub fn disclose(self) -> (StatusCode, String) {
        match self {
            Self::Refused(status, detail) => (status, detail),
            Self::Internal(cause) => {
                tracing::error!("{cause:#}");
                (
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "the server failed: its operator can find the cause in its log".into(),
                )
            }
        }
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        use sqlx::Error::{Database, Io, PoolClosed, PoolTimedOut, Tls};
        // PostgreSQL's classes 08 and 57 are lost connections and shutdowns.
        let is_outage = |code: &str| code.len() == 5 && (code.starts_with("08") || code.starts_with("57"));
        match &error {
            Io(_) | Tls(_) | PoolTimedOut | PoolClosed => {}
            Database(error) if error.code().is_some_and(|code| is_outage(&code)) => {}
            _ => return Self::Internal(anyhow::Error::new(error).context("the store failed")),
        }
        refusal!(SERVICE_UNAVAILABLE, "the store is unavailable ({error}): try again shortly")
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::StorageFull => {
                refusal!(INSUFFICIENT_STORAGE, "the server's disk is full: its operator must free some space")
            }
            _ => Self::Internal(error.into()),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Internal(error.into())
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Internal(error.into())
    }
}

impl From<tenant_sdk::Invalid> for Error {
    fn from(error: tenant_sdk::Invalid) -> Self {
        refusal!(UNPROCESSABLE_ENTITY, "{error}")
    }
}

impl From<DeployError> for Error {
    fn from(error: DeployError) -> Self {
        match error {
            DeployError::Refused(cause) => Self::Refused(StatusCode::UNPROCESSABLE_ENTITY, cause),
            DeployError::Failed(cause) => Self::Internal(cause),
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (status, detail) = self.disclose();
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        let mut response = (status, Json(Problem { status: status.as_u16(), title, detail })).into_response();
        let mut set = |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
        set(header::CONTENT_TYPE, "application/problem+json");
        match status {
            StatusCode::UNAUTHORIZED => set(header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => set(header::RETRY_AFTER, "1"),
            _ => None,
        };
        response
    }
}
