//! Servers, clients and probes that the end-to-end tests share.
