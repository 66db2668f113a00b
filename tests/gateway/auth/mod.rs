//! Auth services. The service is an [`Api`], so each request says what it would be answered.

mod answers;
mod cache;
mod floods;
mod oauth2_proxy;
mod offline;

use crate::support::*;

struct Rig {
    gateway: Gateway,
    service: Api,
    api: Api,
}

/// The route `/` behind the service `app`, which has these `settings`. `more` goes at the end.
fn config(service: &Api, api: &Api, settings: &str, more: &str) -> String {
    // The long timeout keeps a busy machine from looking like a fault.
    let timeout = if settings.contains("timeout") { "" } else { "timeout = '1min'" };
    crate::admin::config(&format!(
        "[auth.app]\nurl = '{}/whoami?v=1'\n{timeout}\n{settings}
         [route_defaults]\nupstream = '{}'\nauth = 'app'
         request_headers.remove = ['X-Hold', 'X-Status', 'X-Reply-Set-Cookie']
         request_headers.set.X-Who = '{{consumer}} on {{plan}}'
         [[routes]]\nname = 'main'\n{more}\n",
        service.url, api.url
    ))
}

impl Rig {
    async fn start(settings: &str, more: &str) -> Self {
        let (service, api) = (Api::start().await, Api::start().await);
        Self {
            gateway: Gateway::start(&config(&service, &api, settings, more)).await,
            service,
            api,
        }
    }

    async fn reload(&self, settings: &str, more: &str) {
        assert!(self.gateway.reload(&config(&self.service, &self.api, settings, more)).await);
    }

    /// A request with this key, which the service says is this consumer's.
    fn call(&self, key: &str, consumer: &str) -> Call {
        self.gateway.get("/").header("X-Api-Key", key).header("X-Reply-X-Consumer", consumer)
    }

    /// Whom the upstream is told that the request is from.
    async fn who(&self, call: Call) -> String {
        assert_eq!(call.await.status, 200);
        self.api.last().headers["x-who"].to_str().unwrap().into()
    }

    async fn metric(&self, name: &str, result: &str) -> u64 {
        let page = self.gateway.admin("GET", "/metrics").await.body;
        let series = format!("sluicegate_auth_{name}_total{{auth=\"app\",result=\"{result}\"}} ");
        page.lines().find_map(|line| line.strip_prefix(&series)).unwrap().parse().unwrap()
    }

    /// Sends them all, and releases the service's answers until each has its own.
    async fn held_together(&self, calls: Vec<Call>) -> Vec<Answer> {
        let (before, mut wires) = (self.service.count(), Vec::new());
        for call in calls {
            wires.push(call.header("X-Hold", 1).begin().await);
            self.service.wait_for(before + 1).await;
        }
        // Time for a request to make a call of its own, if it is going to.
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        let answers = futures_util::future::join_all(wires.iter_mut().map(Wire::answer));
        let releasing = eventually("all are answered", async || {
            self.service.release();
            false
        });
        tokio::select! { answers = answers => answers, () = releasing => Vec::new() }
    }
}
