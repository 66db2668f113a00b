//! A gRPC service and its client, on tonic.

use std::convert::Infallible;
use std::net::SocketAddr;

use futures_util::stream::{BoxStream, Stream, StreamExt};
use http::uri::PathAndQuery;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::mpsc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;

use super::Script;
use crate::support::*;

type Codec = ProstCodec<String, String>;

/// Says each message back, but fails on `fail`. A call to `/echo/Refuse` fails at once.
struct Echo(bool);

fn failure() -> Status {
    let mut status = Status::failed_precondition("not today: 100% sure");
    status.metadata_mut().insert("x-reason", "asked".parse().unwrap());
    status
}

impl tonic::server::StreamingService<String> for Echo {
    type Response = String;
    type ResponseStream = BoxStream<'static, Result<String, Status>>;
    type Future = std::future::Ready<Result<Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, request: Request<Streaming<String>>) -> Self::Future {
        let check = |text| if text == "fail" { Err(failure()) } else { Ok(text) };
        let replies = request.into_inner().map(move |message| message.and_then(check)).boxed();
        std::future::ready(if self.0 { Err(failure()) } else { Ok(Response::new(replies)) })
    }
}

/// Returns the service's URL.
pub async fn serve() -> String {
    let script = Script::start().await;
    let url = script.url_as("h2c");
    let service = service_fn(|request: http::Request<Incoming>| async {
        let echo = Echo(request.uri().path() == "/echo/Refuse");
        Ok::<_, Infallible>(tonic::server::Grpc::new(Codec::new()).streaming(echo, request).await)
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = script.listener.accept().await {
            let builder = http2::Builder::new(TokioExecutor::new());
            tokio::spawn(builder.serve_connection(TokioIo::new(stream), service));
        }
    });
    url
}

pub struct Client(tonic::client::Grpc<Channel>);

impl Client {
    pub async fn connect(address: SocketAddr) -> Self {
        let endpoint = Endpoint::from_shared(format!("http://{address}")).unwrap();
        Self(tonic::client::Grpc::new(endpoint.connect().await.unwrap()))
    }

    pub async fn unary(&mut self, path: &'static str, text: &str) -> Result<String, Status> {
        self.0.ready().await.unwrap();
        let path = PathAndQuery::from_static(path);
        let reply = in_time(self.0.unary(Request::new(text.into()), path, Codec::new())).await;
        reply.map(Response::into_inner)
    }

    pub async fn chat(&mut self) -> Chat {
        self.0.ready().await.unwrap();
        let (sender, receiver) = mpsc::unbounded_channel();
        let (request, path) =
            (Request::new(all_of(receiver)), PathAndQuery::from_static("/echo/Say"));
        let replies = in_time(self.0.streaming(request, path, Codec::new())).await;
        Chat { sender, replies: replies.unwrap().into_inner() }
    }
}

fn all_of(mut receiver: mpsc::UnboundedReceiver<String>) -> impl Stream<Item = String> {
    futures_util::stream::poll_fn(move |context| receiver.poll_recv(context))
}

/// A call that streams both ways.
pub struct Chat {
    sender: mpsc::UnboundedSender<String>,
    replies: Streaming<String>,
}

impl Chat {
    pub async fn say(&mut self, text: &str) -> Result<String, Status> {
        self.sender.send(text.into()).unwrap();
        in_time(self.replies.message()).await.map(Option::unwrap)
    }

    /// The `grpc-status` in the trailers.
    pub async fn end(self) -> String {
        let Self { sender, mut replies } = self;
        drop(sender);
        let trailers = in_time(replies.trailers()).await.unwrap().unwrap();
        trailers.get("grpc-status").unwrap().to_str().unwrap().into()
    }
}
