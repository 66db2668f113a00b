# Makes Traefik ask Sluicegate about each request. The gateway's listener has `decide = "forward_auth"`.
# Load this with the file provider, and give each router `middlewares: [sluicegate@file]`.
#
# While the gateway is away, every request gets 500. So does one that waits in a queue for over 30 s.

http:
  middlewares:
    sluicegate:
      forwardAuth:
        address: http://127.0.0.1:8081
        # Or a client behind a balancer could describe another request than its own.
        trustForwardHeader: false
        # Or a redirect to a path would lead to the gateway's own address.
        preserveLocationHeader: true
