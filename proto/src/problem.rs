//! The one error type. It crosses gRPC unchanged, so a rule's refusal reaches the terminal with its hint.

use std::{collections::HashMap, error::Error, fmt::Display};

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

pub type Result<T, E = Problem> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub fault: Fault,
    /// For programs: a fixed word such as `task-package-mismatch`, or nothing.
    pub reason: String,
    /// The cause, with file and line where there are any.
    pub message: String,
    /// What to do next, or nothing.
    pub hint: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Bad usage or input.
    Input,
    NotFound,
    /// A clean no from a rule.
    Refused,
    /// Another write came first.
    Conflict,
    Unauthenticated,
    /// The token is good, but not for this.
    Forbidden,
    /// The daemon was not reached, or went away. The call may be repeated.
    Unavailable,
    /// There is no room for a write. It may be repeated once there is.
    Full,
    Broken,
}

const CODES: [(Fault, Code); 9] = [
    (Fault::Input, Code::InvalidArgument),
    (Fault::NotFound, Code::NotFound),
    (Fault::Refused, Code::FailedPrecondition),
    (Fault::Conflict, Code::Aborted),
    (Fault::Unauthenticated, Code::Unauthenticated),
    (Fault::Forbidden, Code::PermissionDenied),
    (Fault::Unavailable, Code::Unavailable),
    (Fault::Full, Code::ResourceExhausted),
    (Fault::Broken, Code::Internal),
];

impl Problem {
    pub fn new(fault: Fault, message: impl Display) -> Self {
        Self { fault, reason: String::new(), message: message.to_string(), hint: String::new() }
    }

    pub fn input(message: impl Display) -> Self {
        Self::new(Fault::Input, message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(Fault::NotFound, message)
    }

    pub fn refused(reason: &str, message: impl Display) -> Self {
        Self::new(Fault::Refused, message).reason(reason)
    }

    pub fn forbidden(message: impl Display) -> Self {
        Self::new(Fault::Forbidden, message).reason("forbidden").hint("an admin can make another: tianwen token issue")
    }

    pub fn broken(message: impl Display) -> Self {
        Self::new(Fault::Broken, message)
    }

    pub fn reason(self, reason: &str) -> Self {
        Self { reason: reason.to_owned(), ..self }
    }

    pub fn hint(self, hint: impl Display) -> Self {
        Self { hint: hint.to_string(), ..self }
    }
}

/// Turns any error into a [`Problem`] that says what was being done.
pub trait Context<T> {
    fn or_input(self, doing: impl Display) -> Result<T>;
    fn or_broken(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn or_input(self, doing: impl Display) -> Result<T> {
        self.map_err(|error| Problem::input(format!("{doing}: {error}")))
    }

    fn or_broken(self, doing: impl Display) -> Result<T> {
        self.map_err(|error| Problem::broken(format!("{doing}: {error}")))
    }
}

impl From<Problem> for Status {
    fn from(problem: Problem) -> Self {
        let code = CODES.iter().find(|(fault, _)| *fault == problem.fault).map_or(Code::Internal, |(_, code)| *code);
        let metadata = HashMap::from([("hint".to_owned(), problem.hint)]);
        let details = ErrorDetails::with_error_info(problem.reason, "tianwen", metadata);
        Status::with_error_details(code, problem.message, details)
    }
}

impl From<Status> for Problem {
    fn from(status: Status) -> Self {
        if let Some(mut info) = status.get_details_error_info() {
            let fault =
                CODES.iter().find(|(_, code)| *code == status.code()).map_or(Fault::Broken, |(fault, _)| *fault);
            return Self::new(fault, status.message())
                .reason(&info.reason)
                .hint(info.metadata.remove("hint").unwrap_or_default());
        }
        // Without details it comes from the transport, not from a rule.
        match status.code() {
            Code::OutOfRange => Self::input(status.message()),
            Code::Unimplemented => Self::broken("the running daemon is of another release and lacks this call")
                .hint("restart it: tianwen daemon stop"),
            _ => {
                let cause = std::iter::successors(status.source(), |error| (*error).source()).last();
                let cause = cause.map_or(status.message().to_owned(), ToString::to_string);
                Self::new(Fault::Unavailable, format!("cannot reach the daemon: {cause}"))
            }
        }
    }
}
