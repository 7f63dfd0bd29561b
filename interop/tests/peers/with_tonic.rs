//! gRPC through tonic at both ends. The code here is what protoc would generate for one method.

use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::uri::PathAndQuery;
use axum::{Router, response::IntoResponse, routing::post};
use loomlet::{Error, for_each_concurrent, spawn, time, timeout, try_block_on};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};
use tonic_prost::ProstCodec;

use crate::common::*;
use crate::web::{Gate, Running};

const PATH: &str = "/test.Maths/Halve";

#[derive(Clone, PartialEq, prost::Message)]
struct Number {
    #[prost(uint32, tag = "1")]
    value: u32,
}

/// The method itself, as plain code.
fn halve(gate: &Gate, request: tonic::Request<Number>) -> Result<tonic::Response<Number>, Status> {
    assert!(request.metadata().contains_key("grpc-timeout"));
    gate.pass().map_err(|cancelled| Status::cancelled(cancelled.to_string()))?;
    match request.into_inner().value {
        value if value % 2 == 0 => Ok(tonic::Response::new(Number { value: value / 2 })),
        _ => Err(Status::invalid_argument("it is odd")),
    }
}

async fn dispatch(State(gate): State<&'static Gate>, request: Request) -> impl IntoResponse {
    let method = tower::service_fn(|request| async move {
        let answered = spawn(move || halve(gate, request)).cancel_on_drop().await;
        answered.map_err(|error| Status::from_error(error.into()))?
    });
    tonic::server::Grpc::new(ProstCodec::default()).unary(method, request).await
}

fn call(channel: &Channel, value: u32) -> Result<u32, Error> {
    let (mut client, mut request) =
        (tonic::client::Grpc::new(channel.clone()), tonic::Request::new(Number { value }));
    request.set_timeout(time::remaining().unwrap_or(Duration::MAX).min(PATIENCE));
    try_block_on(client.ready())?;
    let path = PathAndQuery::from_static(PATH);
    let response: tonic::Response<Number> =
        try_block_on(client.unary(request, path, ProstCodec::default()))?;
    Ok(response.into_inner().value)
}

#[test]
fn calls_overlap_on_one_channel_and_carry_statuses_and_cancels() -> Result<(), Error> {
    static GATE: Gate = Gate::new();
    let running = Running::new(Router::new().route(PATH, post(dispatch)).with_state(&GATE));
    let endpoint =
        Endpoint::from_shared(format!("http://{}", running.address)).map_err(Error::new)?;
    one_carrier_with_tokio().run(|| {
        let channel = try_block_on(endpoint.connect())?;
        let shared = channel.clone();
        let abandoned = spawn(move || call(&shared, 2));
        GATE.until_reached(1);
        abandoned.cancel();
        assert!(abandoned.join()?.unwrap_err().is_cancelled());
        GATE.until_cancelled(1);

        spawn(|| (GATE.until_reached(101), GATE.open()));
        let even = |n| call(&channel, 2 * n).map(|half| assert_eq!(half, n));
        timeout(PATIENCE, || for_each_concurrent(0..100, 100, even))?;
        let refused = call(&channel, 7).unwrap_err();
        assert_eq!(refused.downcast_ref::<Status>().map(Status::code), Some(Code::InvalidArgument));
        Ok(())
    })
}
