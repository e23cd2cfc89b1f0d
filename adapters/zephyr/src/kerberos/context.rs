//! Safe calls into libkrb5.

use std::ffi::{CStr, CString, c_uint};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{ptr, slice};

use jiff::Timestamp;

use super::error::KerberosError;
use super::ffi::{self, Api, Code, Creds, Data, Handle, Typed};
use super::{SessionKey, Usage};
use crate::wire::Checksum;

/// This asks for the checksum type that goes with the key's own type.
const MANDATORY_CHECKSUM: i32 = 0;
/// These are AES with SHA-1, Camellia, 3DES and RC4. zephyrd does not know the SHA-2 types.
const ENCTYPES: [i32; 6] = [18, 17, 26, 25, 16, 23];

/// Making one reads `krb5.conf`, and so blocks.
pub(crate) struct Context {
    pub(super) api: &'static Api,
    pub(super) handle: Handle,
}

// SAFETY: a context may change threads while only one uses it, and this type is not `Sync`.
unsafe impl Send for Context {}

impl Context {
    pub(crate) fn new() -> Result<Self, KerberosError> {
        let mut context = Self {
            api: ffi::api()?,
            handle: ptr::null_mut(),
        };
        // SAFETY: the call only writes the handle.
        let code = unsafe { (context.api.init_context)(&raw mut context.handle) };
        context
            .check(code)
            .map_err(|error| KerberosError::Init(Box::new(error)))?;
        Ok(context)
    }

    pub(crate) fn prepare(&self, key: &SessionKey) -> Result<Key, KerberosError> {
        let mut prepared = Key {
            api: self.api,
            handle: ptr::null_mut(),
        };
        // SAFETY: the call copies the key, and writes only the handle.
        let code = unsafe {
            (self.api.k_create_key)(
                self.handle,
                &typed(key.enctype, &key.bytes),
                &mut prepared.handle,
            )
        };
        self.check(code).map(|()| prepared)
    }

    pub(crate) fn prepare_all(&self, keys: &[SessionKey]) -> Vec<Key> {
        keys.iter()
            .filter_map(|key| self.prepare(key).ok())
            .collect()
    }

    pub(crate) fn checksum(
        &self,
        key: &Key,
        usage: Usage,
        covered: &[u8],
    ) -> Result<Vec<u8>, KerberosError> {
        let covered = data(covered);
        let mut made = Typed::default();
        // SAFETY: the inputs outlive the call, and the output is copied before it is freed.
        unsafe {
            let make = self.api.k_make_checksum;
            self.check(make(
                self.handle,
                MANDATORY_CHECKSUM,
                key.handle,
                usage as i32,
                &covered,
                &mut made,
            ))?;
            let checksum = copy(made.bytes, made.length);
            (self.api.free_checksum_contents)(self.handle, &mut made);
            Ok(checksum)
        }
    }

    pub(crate) fn verifies(
        &self,
        key: &Key,
        usage: Usage,
        Checksum { value, covered }: &Checksum,
    ) -> bool {
        let covered = data(covered);
        let checksum = typed(MANDATORY_CHECKSUM, value);
        let mut is_valid = 0;
        // SAFETY: the inputs outlive the call, which keeps nothing.
        let code = unsafe {
            (self.api.k_verify_checksum)(
                self.handle,
                key.handle,
                usage as i32,
                &covered,
                &checksum,
                &mut is_valid,
            )
        };
        code == 0 && is_valid != 0
    }

    pub(super) fn check(&self, code: Code) -> Result<(), KerberosError> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: the library gives a string even for a null context. It is copied, then freed.
        unsafe {
            let message = (self.api.get_error_message)(self.handle, code);
            let text = CStr::from_ptr(message).to_string_lossy().into_owned();
            (self.api.free_error_message)(self.handle, message);
            Err(KerberosError::Library(text))
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: nothing uses the handle after this, and a null one is ignored.
        unsafe { (self.api.free_context)(self.handle) }
    }
}

/// This is a session key that keeps the keys derived from it, which cost more than a checksum does.
pub(crate) struct Key {
    api: &'static Api,
    handle: Handle,
}

// SAFETY: it belongs to no context or thread, and this type is not `Sync`.
unsafe impl Send for Key {}

impl Drop for Key {
    fn drop(&mut self) {
        // SAFETY: the call does not look at the context, and ignores a null key.
        unsafe { (self.api.k_free_key)(ptr::null_mut(), self.handle) }
    }
}

/// This holds a ticket for one service, with the context that fetched it.
pub(super) struct Credentials {
    creds: Creds,
    pub(super) context: Context,
}

// SAFETY: it owns all that `creds` points to, and no other thread has a pointer to that.
unsafe impl Send for Credentials {}

impl Credentials {
    /// Blocks until the KDC answers or the library gives up.
    ///
    /// It gets a TGT first. The keytab's types then need not suit zephyrd, and the client may be of
    /// a trusted realm.
    pub(super) fn from_keytab(
        keytab: &Path,
        client: &str,
        service: &str,
    ) -> Result<Self, KerberosError> {
        let keytab_name = name_of_keytab(keytab)?;
        let client_name = c_string(client)?;
        let service = c_string(service)?;
        let mut credentials = Self {
            creds: Creds::default(),
            context: Context::new()?,
        };
        let Self { creds, context } = &mut credentials;
        let api = context.api;
        let handle = context.handle;
        let mut keytab = ptr::null_mut();
        let mut cache = ptr::null_mut();
        let mut tgt = Creds::default();
        let mut wanted = Creds::default();
        // SAFETY: each object is used only once it has been made, and is freed once. The strings
        // outlive the calls.
        unsafe {
            let mut fetch = || {
                context.check((api.parse_name)(
                    handle,
                    client_name.as_ptr(),
                    &mut wanted.client,
                ))?;
                context.check((api.parse_name)(
                    handle,
                    service.as_ptr(),
                    &mut wanted.server,
                ))?;
                context.check((api.kt_resolve)(handle, keytab_name.as_ptr(), &mut keytab))?;
                let get_tgt = api.get_init_creds_keytab;
                context.check(get_tgt(
                    handle,
                    &mut tgt,
                    wanted.client,
                    keytab,
                    0,
                    ptr::null(),
                    ptr::null_mut(),
                ))?;
                context.check((api.cc_new_unique)(
                    handle,
                    c"MEMORY".as_ptr(),
                    ptr::null(),
                    &mut cache,
                ))?;
                context.check((api.cc_initialize)(handle, cache, wanted.client))?;
                context.check((api.cc_store_cred)(handle, cache, &tgt))?;
                let mut first_error = None;
                // A request can name only one type of session key.
                for enctype in ENCTYPES {
                    wanted.keyblock.kind = enctype;
                    let mut got: *mut Creds = ptr::null_mut();
                    match context.check((api.get_credentials)(handle, 0, cache, &wanted, &mut got))
                    {
                        Ok(()) => {
                            std::ptr::swap(creds, got);
                            (api.free_creds)(handle, got);
                            return Ok(());
                        }
                        Err(error) => first_error = first_error.or(Some(error)),
                    }
                }
                Err(first_error.unwrap_or(KerberosError::Library(String::new())))
            };
            let fetched = fetch();
            (api.free_cred_contents)(handle, &mut tgt);
            (api.free_cred_contents)(handle, &mut wanted);
            if !cache.is_null() {
                (api.cc_destroy)(handle, cache);
            }
            if !keytab.is_null() {
                (api.kt_close)(handle, keytab);
            }
            fetched.map(|()| credentials)
        }
    }

    pub(super) fn session_key(&self) -> SessionKey {
        // SAFETY: the library filled in the key, which lives as long as `self`.
        unsafe { copy_key(&self.creds.keyblock) }
    }

    pub(super) fn issued(&self) -> Timestamp {
        Timestamp::from_second(self.creds.authtime.into()).unwrap_or_default()
    }

    pub(super) fn expires(&self) -> Timestamp {
        Timestamp::from_second(self.creds.endtime.into()).unwrap_or_default()
    }

    /// Makes a bare AP-REQ, stamped with the present time.
    pub(super) fn authenticator(&self) -> Result<Vec<u8>, KerberosError> {
        let Context { api, handle } = self.context;
        let mut exchange = ptr::null_mut();
        let mut request = Data::default();
        // SAFETY: the credentials are whole. The request is copied before it is freed, and
        // freeing a null exchange does nothing.
        unsafe {
            let code = (api.mk_req_extended)(
                handle,
                &mut exchange,
                0,
                ptr::null(),
                &self.creds,
                &mut request,
            );
            (api.auth_con_free)(handle, exchange);
            self.context.check(code)?;
            let authenticator = copy(request.bytes, request.length);
            (api.free_data_contents)(handle, &mut request);
            Ok(authenticator)
        }
    }
}

impl Drop for Credentials {
    fn drop(&mut self) {
        // SAFETY: each field is null or the library's, and the context is dropped after this.
        unsafe { (self.context.api.free_cred_contents)(self.context.handle, &mut self.creds) }
    }
}

pub(super) fn c_string(bytes: impl Into<Vec<u8>>) -> Result<CString, KerberosError> {
    Ok(CString::new(bytes)?)
}

pub(super) fn name_of_keytab(path: &Path) -> Result<CString, KerberosError> {
    c_string([b"FILE:", path.as_os_str().as_bytes()].concat())
}

/// # Safety
/// The library must have filled it in.
pub(super) unsafe fn copy_key(key: &Typed) -> SessionKey {
    SessionKey {
        enctype: key.kind,
        // SAFETY: the caller's promise.
        bytes: unsafe { copy(key.bytes, key.length) },
    }
}

pub(super) fn data(bytes: &[u8]) -> Data {
    Data {
        magic: 0,
        length: bytes.len() as c_uint,
        bytes: bytes.as_ptr(),
    }
}

fn typed(kind: i32, bytes: &[u8]) -> Typed {
    Typed {
        magic: 0,
        kind,
        length: bytes.len() as c_uint,
        bytes: bytes.as_ptr(),
    }
}

/// # Safety
/// Unless it is null, `bytes` must point to `length` bytes.
unsafe fn copy(bytes: *const u8, length: c_uint) -> Vec<u8> {
    if bytes.is_null() {
        Vec::new()
    } else {
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts(bytes, length as usize) }.to_vec()
    }
}
