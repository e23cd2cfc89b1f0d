//! Why a call into libkrb5 failed.

use std::ffi::NulError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum KerberosError {
    #[error("cannot load {library}: {source}; install MIT Kerberos (libkrb5-3)")]
    Load {
        library: &'static str,
        source: &'static libloading::Error,
    },
    #[error("cannot start Kerberos: {0}; check krb5.conf")]
    Init(#[source] Box<Self>),
    #[error("a name holds a NUL")]
    Nul(#[from] NulError),
    /// The library gave this message for its error code.
    #[error("{0}")]
    Library(String),
}
