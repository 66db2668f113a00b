//! Where the gateway listens, and how its sockets pass from one process to the next.

mod unix;
