//! Buckets: keys and values that outlive a call.

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::bindings::wasi::keyvalue::{atomics, store};
use crate::Error;

#[allow(unsafe_code, reason = "generated bindings")]
mod bindings {
    wit_bindgen::generate!({ path: "../wit/keyvalue.wit", world: "buckets" });
}

/// One of the manifest's `buckets`.
pub struct Bucket(store::Bucket);

impl Bucket {
    pub fn open(name: &str) -> Result<Self, Error> {
        store::open(name).map(Self).map_err(|error| Error(format!("cannot open {name:?}: {}", Error::from(error))))
    }

    pub fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.0.get(key)?)
    }

    pub fn get_json<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        let value = self.get(key)?.map(|bytes| serde_json::from_slice(&bytes)).transpose();
        value.map_err(|error| Error(format!("the value of {key:?} is not the JSON expected: {error}")))
    }

    pub fn put(&self, key: &str, value: impl AsRef<[u8]>) -> Result<(), Error> {
        Ok(self.0.set(key, value.as_ref())?)
    }

    pub fn put_json(&self, key: &str, value: &impl Serialize) -> Result<(), Error> {
        self.put(key, serde_json::to_vec(value).map_err(|error| Error(format!("cannot store {key:?}: {error}")))?)
    }

    pub fn delete(&self, key: &str) -> Result<(), Error> {
        Ok(self.0.delete(key)?)
    }

    /// Adds to a counter, atomically, and returns its new value. A missing key counts from 0.
    pub fn increment(&self, key: &str, delta: u64) -> Result<u64, Error> {
        Ok(atomics::increment(&self.0, key, delta)?)
    }

    /// The keys that start with `prefix`, sorted.
    pub fn list(&self, prefix: &str) -> Result<Vec<String>, Error> {
        let (mut keys, mut cursor) = (Vec::new(), None);
        loop {
            let page = self.0.list_keys(cursor)?;
            keys.extend(page.keys.into_iter().filter(|key| key.starts_with(prefix)));
            cursor = page.cursor;
            if cursor.is_none() {
                keys.sort();
                return Ok(keys);
            }
        }
    }
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::Other(message) => Self(message),
            store::Error::NoSuchStore | store::Error::AccessDenied => {
                Self("access to the bucket is denied: is it in `buckets` in linguine.toml?".to_owned())
            }
        }
    }
}
