//! A store behind HTTP, called with reqwest.

use std::net::SocketAddr;

use loomlet::{Error, time, try_block_on};
use reqwest::{Client, StatusCode};

use crate::request_id::{self, REQUEST_ID};
use crate::shop::Store;

pub struct HttpStore {
    client: Client,
    address: SocketAddr,
}

impl HttpStore {
    pub fn new(address: SocketAddr) -> reqwest::Result<Self> {
        Ok(Self { client: Client::builder().no_proxy().build()?, address })
    }

    /// Passes on the request's id and the time that is left. A 404 gives `None`.
    fn get(&self, path: &str) -> Result<Option<String>, Error> {
        let mut request = self.client.get(format!("http://{}{path}", self.address));
        if let Some(id) = REQUEST_ID.try_get() {
            request = request.header(request_id::HEADER, id);
        }
        if let Some(left) = time::remaining() {
            request = request.header("x-timeout-ms", left.as_millis().to_string());
        }
        let response = try_block_on(request.send())?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        try_block_on(response.error_for_status().map_err(Error::new)?.text()).map(Some)
    }
}

impl Store for HttpStore {
    fn name(&self, id: i32) -> Result<Option<String>, Error> {
        self.get(&format!("/names/{id}"))
    }

    fn stock(&self, id: i32) -> Result<u32, Error> {
        self.get(&format!("/stock/{id}"))?.map_or(Ok(0), |count| count.parse().map_err(Error::new))
    }
}
