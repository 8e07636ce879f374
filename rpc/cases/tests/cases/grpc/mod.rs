//! gRPC: the other modules' cases over it, and what only it has.

mod twice;
