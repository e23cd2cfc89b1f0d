//! A server's side: finding out who made an AP-REQ.

use std::ffi::CStr;
use std::path::Path;
use std::ptr;

use jiff::Timestamp;

use super::context::{c_string, copy_key, data, name_of_keytab};
use super::error::KerberosError;
use super::ffi::{Handle, KeytabEntry};
use super::{Context, SessionKey, service_in};

/// A valid AP-REQ proves these.
pub(crate) struct Accepted {
    pub(crate) client: Vec<u8>,
    pub(crate) key: SessionKey,
    pub(crate) expires: Timestamp,
}

/// Each call reads the keytab afresh, and so blocks.
pub(crate) struct Acceptor {
    service: Handle,
    keytab: Handle,
    context: Context,
}

// SAFETY: it owns what its handles point to, and this type is not `Sync`.
unsafe impl Send for Acceptor {}

impl Acceptor {
    pub(crate) fn open(keytab: &Path, realm: &str) -> Result<Self, KerberosError> {
        let keytab_name = name_of_keytab(keytab)?;
        let service_name = c_string(service_in(realm))?;
        let mut acceptor = Self {
            service: ptr::null_mut(),
            keytab: ptr::null_mut(),
            context: Context::new()?,
        };
        let Self {
            service,
            keytab,
            context,
        } = &mut acceptor;
        let api = context.api;
        let handle = context.handle;
        let mut entry = KeytabEntry::default();
        // SAFETY: the strings outlive the calls, and each object is used only once it has been
        // made.
        unsafe {
            context.check((api.parse_name)(handle, service_name.as_ptr(), service))?;
            context.check((api.kt_resolve)(handle, keytab_name.as_ptr(), keytab))?;
            context.check((api.kt_get_entry)(
                handle, *keytab, *service, 0, 0, &mut entry,
            ))?;
            (api.free_keytab_entry_contents)(handle, &mut entry);
        }
        Ok(acceptor)
    }

    /// It has no replay cache, since a host manager's retry is the same bytes.
    pub(crate) fn accept(&self, request: &[u8]) -> Result<Accepted, KerberosError> {
        let context = &self.context;
        let api = self.context.api;
        let handle = self.context.handle;
        let mut exchange = ptr::null_mut();
        let mut ticket = ptr::null_mut();
        let mut name = ptr::null_mut();
        // SAFETY: a ticket that `rd_req` gives has been decrypted. All is copied before it is
        // freed, and freeing what is null does nothing.
        unsafe {
            let mut read = || {
                context.check((api.auth_con_init)(handle, &mut exchange))?;
                context.check((api.auth_con_setflags)(handle, exchange, 0))?;
                let request = data(request);
                let options = ptr::null_mut();
                context.check((api.rd_req)(
                    handle,
                    &mut exchange,
                    &request,
                    self.service,
                    self.keytab,
                    options,
                    &mut ticket,
                ))?;
                let part = &*(*ticket).enc_part2;
                context.check((api.unparse_name)(handle, part.client, &mut name))?;
                Ok(Accepted {
                    client: CStr::from_ptr(name).to_bytes().into(),
                    key: copy_key(&*part.session),
                    expires: Timestamp::from_second(part.endtime.into()).unwrap_or_default(),
                })
            };
            let accepted = read();
            (api.free_unparsed_name)(handle, name);
            (api.free_ticket)(handle, ticket);
            (api.auth_con_free)(handle, exchange);
            accepted
        }
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        let Context { api, handle } = self.context;
        // SAFETY: each handle is null or the library's, and the context is dropped after this.
        unsafe {
            (api.free_principal)(handle, self.service);
            if !self.keytab.is_null() {
                (api.kt_close)(handle, self.keytab);
            }
        }
    }
}
