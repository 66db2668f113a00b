//! `unit = "messages"`.

use std::time::{Duration, Instant};

use futures_util::{SinkExt, StreamExt};
use tokio::net::TcpStream;
use tokio_tungstenite::client_async;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tonic::Code;

use super::*;
use crate::proxy::kit::{grpc, websocket};

const THREE: &str = "unit = 'messages'\nrate = '3/day'\nalgorithm = 'sliding_log'";

in_both_stores!(
    messages_over_the_rate_wait_and_all_arrive_in_order,
    fragments_are_one_message_and_a_wait_too_long_closes_the_socket,
    grpc_messages_count_across_calls_and_end_as_resource_exhausted,
    a_plan_has_its_own_number_of_messages,
    a_dry_run_holds_back_nothing,
);

async fn socket(gateway: &Gateway) -> websocket::Client<TcpStream> {
    websocket::Client::over(TcpStream::connect(gateway.address).await.unwrap()).await
}

async fn messages_over_the_rate_wait_and_all_arrive_in_order(store: Store) {
    let limit = "unit = 'messages'\nrate = '100/s'\nburst = 10";
    let gateway = store.gateway(&websocket::serve().await, limit, "").await;
    let send_thirty = async || {
        let mut client = socket(&gateway).await;
        for number in 0..30 {
            client.0.feed(number.to_string().into()).await.unwrap();
        }
        client.0.flush().await.unwrap();
        for number in 0..30 {
            assert_eq!(in_time(client.0.next()).await.unwrap().unwrap(), number.to_string().into());
        }
    };
    let began = Instant::now();
    tokio::join!(send_thirty(), send_thirty());
    assert!(began.elapsed() >= Duration::from_millis(500));
    assert_eq!(super::limit(&gateway).await["totals"]["units"], 60);
}

async fn fragments_are_one_message_and_a_wait_too_long_closes_the_socket(store: Store) {
    let gateway = store.gateway(&websocket::serve().await, THREE, "").await;
    let mut client = socket(&gateway).await;
    for (text, kind, is_final) in
        [("a", Data::Text, false), ("b", Data::Continue, false), ("c", Data::Continue, true)]
    {
        client
            .0
            .send(Message::Frame(Frame::message(text, OpCode::Data(kind), is_final)))
            .await
            .unwrap();
        client.0.send(Message::Ping("?".into())).await.unwrap();
        if is_final {
            assert_eq!(in_time(client.0.next()).await.unwrap().unwrap(), "abc".into());
        }
        assert!(in_time(client.0.next()).await.unwrap().unwrap().is_pong());
    }
    assert_eq!(used(&gateway).await, 1);
    assert!(client.echoes(&"x".repeat(500_000)).await && client.echoes("third").await);
    client.0.send("fourth".into()).await.unwrap();
    let Message::Close(Some(close)) = in_time(client.0.next()).await.unwrap().unwrap() else {
        panic!()
    };
    assert_eq!((close.code, &*close.reason), (CloseCode::Policy, "Too Many Requests"));
    assert_eq!(limit(&gateway).await["totals"]["refused"], 1);
}

async fn grpc_messages_count_across_calls_and_end_as_resource_exhausted(store: Store) {
    let gateway = store.gateway(&grpc::serve().await, THREE, "").await;
    let mut client = grpc::Client::connect(gateway.address).await;
    assert_eq!(client.unary("/echo/Say", &"x".repeat(500_000)).await.unwrap().len(), 500_000);
    let mut chat = client.chat().await;
    for text in ["two", "three"] {
        assert_eq!(chat.say(text).await.unwrap(), text);
    }
    assert_eq!(chat.say("four").await.unwrap_err().code(), Code::ResourceExhausted);
    let status = client.unary("/echo/Say", "five").await.unwrap_err();
    assert_eq!(status.code(), Code::ResourceExhausted);
    assert!(status.metadata().contains_key("grpc-retry-pushback-ms"));
    eventually("the cut is logged", async || {
        let log = std::fs::read_to_string(gateway.folder.path("access.log")).unwrap();
        log.lines().any(|line| line.contains("cut_limited") && line.contains("{\"messages\":2}"))
    })
    .await;
}

async fn a_plan_has_its_own_number_of_messages(store: Store) {
    let limit = format!("{THREE}\nkey = 'consumer'\nplans.pro.rate = '5/day'");
    let consumers = "[consumers]\nfrom = 'query:key'
        list = [{ name = 'a', keys = ['a'] }, { name = 'b', plan = 'pro', keys = ['b'] }]";
    let gateway = store.gateway(&websocket::serve().await, &limit, consumers).await;
    for (key, allowed) in [("a", 3), ("b", 5)] {
        let stream = TcpStream::connect(gateway.address).await.unwrap();
        let opening = client_async(format!("ws://gateway.test/socket?key={key}"), stream);
        let mut client = websocket::Client(in_time(opening).await.unwrap().0);
        for _ in 0..allowed {
            assert!(client.echoes("hello").await, "{key}");
        }
        assert!(!client.echoes("one more").await, "{key}");
    }
}

async fn a_dry_run_holds_back_nothing(store: Store) {
    let gateway =
        store.gateway(&websocket::serve().await, &format!("{THREE}\ndry_run = true"), "").await;
    let mut client = socket(&gateway).await;
    for _ in 0..4 {
        client.0.feed("hello".into()).await.unwrap();
    }
    assert!(client.echoes("hello").await);
    eventually("all have passed", async || limit(&gateway).await["totals"]["units"] == 5).await;
    assert_eq!(limit(&gateway).await["totals"]["would_refuse"], 2);
}

#[tokio::test]
async fn an_ordinary_request_is_no_message() {
    let api = Api::start().await;
    let gateway = Store::Memory.gateway(&api.url, THREE, "").await;
    assert_eq!(gateway.post("/", "\0\0\0\0\0").statuses(5).await, [200; 5]);
    let grpc_web =
        gateway.post("/", "AAAAAAA=").header("Content-Type", "application/grpc-web-text");
    assert_eq!((grpc_web.await.status, used(&gateway).await), (200, 1));
}
