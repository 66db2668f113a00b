//! gRPC, with tonic at both ends.

use tonic::{Code, Status};

use super::kit::grpc::{Client, serve};
use super::kit::*;

fn assert_intact(status: Status) {
    assert_eq!(
        (status.code(), status.message()),
        (Code::FailedPrecondition, "not today: 100% sure")
    );
    assert_eq!(status.metadata().get("x-reason").unwrap(), "asked");
}

#[tokio::test]
async fn success_and_immediate_errors_arrive_intact() {
    let gateway = front(&serve().await, "").await;
    let mut client = Client::connect(gateway.address).await;
    for text in ["hello".into(), "x".repeat(2_000_000)] {
        assert!(client.unary("/echo/Say", &text).await.unwrap() == text);
        assert_intact(client.unary("/echo/Refuse", &text).await.unwrap_err());
    }
}

#[tokio::test]
async fn a_call_streams_both_ways_and_ends_with_its_trailers() {
    let gateway = front(&serve().await, "").await;
    let mut chat = Client::connect(gateway.address).await.chat().await;
    for text in ["one", "two", "three"] {
        assert_eq!(chat.say(text).await.unwrap(), text);
    }
    assert_eq!(chat.end().await, "0");
}

#[tokio::test]
async fn an_error_in_mid_stream_arrives_intact() {
    let gateway = front(&serve().await, "").await;
    let mut chat = Client::connect(gateway.address).await.chat().await;
    assert_eq!(chat.say("one").await.unwrap(), "one");
    assert_intact(chat.say("fail").await.unwrap_err());
}

#[tokio::test]
async fn a_call_over_the_limit_is_resource_exhausted_with_a_retry_hint() {
    let gateway = front(&serve().await, ONCE).await;
    let mut client = Client::connect(gateway.address).await;
    client.unary("/echo/Say", "one").await.unwrap();
    let status = client.unary("/echo/Say", "two").await.unwrap_err();
    assert_eq!(status.code(), Code::ResourceExhausted);
    let hint = status.metadata().get("grpc-retry-pushback-ms").unwrap().to_str().unwrap();
    assert!((3_000_000..=3_600_000).contains(&hint.parse().unwrap()), "{hint}");
}

#[tokio::test]
async fn a_call_to_a_dead_upstream_is_unavailable() {
    let dead = Port::new();
    let gateway = front(&dead.url.replace("http", "h2c"), "").await;
    let outcome = Client::connect(gateway.address).await.unary("/echo/Say", "one").await;
    assert_eq!(outcome.unwrap_err().code(), Code::Unavailable);
}
