//! The part of MIT's `krb5.h` that we use, found in the library at run time.

use std::ffi::{c_char, c_uint, c_void};
use std::sync::LazyLock;

use libloading::Library;

use super::error::KerberosError;

const LIBRARY: &str = "libkrb5.so.3";

pub(super) type Code = i32;
/// A handle points to a context, principal, keytab or other object that only the library looks
/// into.
pub(super) type Handle = *mut c_void;

#[repr(C)]
#[derive(Default)]
pub(super) struct Data {
    pub(super) magic: Code,
    pub(super) length: c_uint,
    pub(super) bytes: *const u8,
}

/// This is the layout of both `krb5_keyblock` and `krb5_checksum`.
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
    pub(super) client: Handle,
    pub(super) server: Handle,
    pub(super) keyblock: Typed,
    pub(super) authtime: u32,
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

#[repr(C)]
pub(super) struct Ticket {
    magic: Code,
    server: Handle,
    enc_part: Encrypted,
    pub(super) enc_part2: *const TicketPart,
}

#[repr(C)]
struct Encrypted {
    magic: Code,
    enctype: i32,
    kvno: c_uint,
    ciphertext: Data,
}

/// This is the start of `krb5_enc_tkt_part`, which only the library makes.
#[repr(C)]
pub(super) struct TicketPart {
    magic: Code,
    flags: i32,
    pub(super) session: *const Typed,
    pub(super) client: Handle,
    transited: Transited,
    authtime: u32,
    starttime: u32,
    pub(super) endtime: u32,
}

#[repr(C)]
struct Transited {
    magic: Code,
    kind: u8,
    contents: Data,
}

#[repr(C)]
#[derive(Default)]
pub(super) struct KeytabEntry {
    magic: Code,
    principal: Handle,
    timestamp: u32,
    vno: c_uint,
    key: Typed,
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
                Ok(Api {
                    $($name: *library.get(concat!("krb5_", stringify!($name)))?,)*
                    _library: library,
                })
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
    cc_new_unique(Handle, *const c_char, *const c_char, *mut Handle) -> Code;
    cc_initialize(Handle, Handle, Handle) -> Code;
    cc_store_cred(Handle, Handle, *const Creds) -> Code;
    cc_destroy(Handle, Handle) -> Code;
    get_credentials(Handle, i32, Handle, *const Creds, *mut *mut Creds) -> Code;
    free_creds(Handle, *mut Creds);
    get_init_creds_keytab(Handle, *mut Creds, Handle, Handle, i32, *const c_char, Handle) -> Code;
    free_cred_contents(Handle, *mut Creds);
    mk_req_extended(Handle, *mut Handle, i32, *const Data, *const Creds, *mut Data) -> Code;
    auth_con_free(Handle, Handle) -> Code;
    free_data_contents(Handle, *mut Data);
    auth_con_init(Handle, *mut Handle) -> Code;
    auth_con_setflags(Handle, Handle, i32) -> Code;
    rd_req(Handle, *mut Handle, *const Data, Handle, Handle, *mut i32, *mut *mut Ticket) -> Code;
    free_ticket(Handle, *mut Ticket);
    unparse_name(Handle, Handle, *mut *mut c_char) -> Code;
    free_unparsed_name(Handle, *mut c_char);
    kt_get_entry(Handle, Handle, Handle, c_uint, i32, *mut KeytabEntry) -> Code;
    free_keytab_entry_contents(Handle, *mut KeytabEntry) -> Code;
    k_create_key(Handle, *const Typed, *mut Handle) -> Code;
    k_free_key(Handle, Handle);
    k_make_checksum(Handle, i32, Handle, i32, *const Data, *mut Typed) -> Code;
    k_verify_checksum(Handle, Handle, i32, *const Data, *const Typed, *mut c_uint) -> Code;
    free_checksum_contents(Handle, *mut Typed);
}

/// Loads the library on the first call, which blocks.
pub(super) fn api() -> Result<&'static Api, KerberosError> {
    static API: LazyLock<Result<Api, libloading::Error>> = LazyLock::new(load);
    API.as_ref().map_err(|source| KerberosError::Load {
        library: LIBRARY,
        source,
    })
}
