//! The part of MIT's `krb5.h` that we use, found in the library at run time.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

use libloading::Library;

const LIBRARY: &str = "libkrb5.so.3";

pub(super) type Code = i32;
/// A context, principal, keytab or other object that only the library looks into.
pub(super) type Handle = *mut c_void;

#[repr(C)]
#[derive(Default)]
pub(super) struct Data {
    pub(super) magic: Code,
    pub(super) length: c_uint,
    pub(super) bytes: *const u8,
}

/// Both `krb5_keyblock` and `krb5_checksum`.
#[repr(C)]
#[derive(Default)]
pub(super) struct Typed {
    pub(super) magic: Code,
    pub(super) kind: i32,
    pub(super) length: c_uint,
    pub(super) bytes: *const u8,
}

#[repr(C)]
#[derive(Default)]
pub(super) struct Creds {
    magic: Code,
    client: Handle,
    server: Handle,
    pub(super) keyblock: Typed,
    authtime: u32,
    starttime: u32,
    pub(super) endtime: u32,
    renew_till: u32,
    is_skey: c_uint,
    ticket_flags: i32,
    addresses: Handle,
    ticket: Data,
    second_ticket: Data,
    authdata: Handle,
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub(super) struct Api {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            _library: Library,
        }

        fn load() -> Result<Api, libloading::Error> {
            // SAFETY: libkrb5's initialisers ask nothing of us, the types are those in its header,
            // and the library stays loaded for as long as its functions are kept.
            unsafe {
                let library = Library::new(LIBRARY)?;
                Ok(Api { $($name: *library.get(concat!("krb5_", stringify!($name)))?,)* _library: library })
            }
        }
    };
}

functions! {
    init_context(*mut Handle) -> Code;
    free_context(Handle);
    get_error_message(Handle, Code) -> *const c_char;
    free_error_message(Handle, *const c_char);
    parse_name(Handle, *const c_char, *mut Handle) -> Code;
    free_principal(Handle, Handle);
    kt_resolve(Handle, *const c_char, *mut Handle) -> Code;
    kt_close(Handle, Handle) -> Code;
    get_init_creds_opt_alloc(Handle, *mut Handle) -> Code;
    get_init_creds_opt_set_etype_list(Handle, *const i32, c_int);
    get_init_creds_opt_free(Handle, Handle);
    get_init_creds_keytab(Handle, *mut Creds, Handle, Handle, i32, *const c_char, Handle) -> Code;
    free_cred_contents(Handle, *mut Creds);
    mk_req_extended(Handle, *mut Handle, i32, *const Data, *const Creds, *mut Data) -> Code;
    auth_con_free(Handle, Handle) -> Code;
    free_data_contents(Handle, *mut Data);
    c_make_checksum(Handle, i32, *const Typed, i32, *const Data, *mut Typed) -> Code;
    c_verify_checksum(Handle, *const Typed, i32, *const Data, *const Typed, *mut c_uint) -> Code;
    free_checksum_contents(Handle, *mut Typed);
}

/// Loads the library on the first call, which blocks.
pub(super) fn api() -> Result<&'static Api, String> {
    static API: LazyLock<Result<Api, libloading::Error>> = LazyLock::new(load);
    API.as_ref().map_err(|error| format!("cannot load {LIBRARY}: {error}; install MIT Kerberos (libkrb5-3)"))
}
