//! A scripted judge, served over real HTTP on loopback.
