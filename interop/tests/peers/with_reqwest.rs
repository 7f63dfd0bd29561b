//! An async client, called from virtual threads through `block_on`.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Instant;

use axum::{Router, routing::get};
use loomlet::{BoxError, block_on, for_each_concurrent, timeout};
use reqwest::Client;

use crate::common::*;

fn client() -> Client {
    Client::builder().no_proxy().build().unwrap()
}

#[test]
fn a_thousand_calls_overlap_on_one_carrier() {
    // No call is answered until all have arrived.
    static ARRIVED: AtomicUsize = AtomicUsize::new(0);
    async fn answer() -> &'static str {
        ARRIVED.fetch_add(1, SeqCst);
        loop {
            tokio::time::sleep(100 * MILLI).await;
            if ARRIVED.load(SeqCst) == 1000 {
                return "hi";
            }
        }
    }
    let url = format!("http://{}/", serve(Router::new().route("/", get(answer))));
    let (client, start) = (client(), Instant::now());
    let call = |_| -> Result<(), BoxError> {
        let response = block_on(client.get(&url).send())??;
        assert_eq!(block_on(response.text())??, "hi");
        Ok(())
    };
    one_carrier_with_tokio().run(|| for_each_concurrent(0..1000, 1000, call)).unwrap();
    println!("1,000 calls of 100 ms took {:?}", start.elapsed());
}

#[test]
fn a_deadline_cancels_a_call_and_the_server_sees_it_go() {
    static ABANDONED: AtomicUsize = AtomicUsize::new(0);
    struct Witness;
    impl Drop for Witness {
        fn drop(&mut self) {
            ABANDONED.fetch_add(1, SeqCst);
        }
    }
    async fn never() {
        let _witness = Witness;
        std::future::pending().await
    }
    let url = format!("http://{}/", serve(Router::new().route("/", get(never))));
    one_carrier_with_tokio().run(|| {
        let client = client();
        // On a busy machine the deadline may pass before the request has arrived.
        until(|| {
            assert!(
                timeout(100 * MILLI, || block_on(client.get(&url).send()))
                    .unwrap_err()
                    .is_timeout()
            );
            ABANDONED.load(SeqCst) > 0
        });
    });
}
