//! First packets that are never followed up, and packets that get lost.

use std::{net::SocketAddr, time::Duration};

use phasegate_testbed::Origin;
use quinn::Endpoint;
use tokio::net::UdpSocket;

use super::{client::within, client_of, pattern, serve, site};

#[test]
fn under_a_flood_of_first_packets_a_client_must_prove_its_address_and_then_is_served() {
    let origin = serve(Origin::new());
    let proxy = site(&origin, "").start();
    within(2, async {
        let client = client_of(&proxy);
        let (trap, mut room) = (UdpSocket::bind("127.0.0.1:0").await.unwrap(), [0; 1500]);
        let maker = Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap();
        // Only the first packets of each attempt get through, and no answer gets back.
        let (mut attempts, mut retries) = (Vec::new(), 0);
        while retries < 100 {
            attempts
                .push(maker.connect_with(client.config(), trap.local_addr().unwrap(), client.name).unwrap());
            let (length, from) = trap.recv_from(&mut room).await.unwrap();
            if from != client.server {
                trap.send_to(&room[..length], client.server).await.unwrap();
            }
            while let Ok(Ok((length, from))) =
                tokio::time::timeout(Duration::from_millis(1), trap.recv_from(&mut room)).await
            {
                match from == client.server {
                    true => retries += u32::from(room[0] & 0xb0 == RETRY),
                    false => _ = trap.send_to(&room[..length], client.server).await,
                }
            }
        }
        assert!(proxy.metric("phasegate_open_connections") <= 2.0 * 64.0);
        for _ in 0..4 {
            assert_eq!(client.connect().await.get("/bytes/3").await.body(), b"abc");
        }
    });
}

#[test]
fn bodies_are_whole_when_one_packet_in_twenty_is_lost() {
    let origin = serve(Origin::new());
    let proxy = site(&origin, "").start();
    within(2, async {
        let mut client = client_of(&proxy);
        client.server = lossy_way_to(client.server).await;
        let (mut connection, body) = (client.connect().await, pattern(1 << 20));
        assert!(connection.send(connection.head("PUT", "/"), &body).await.unwrap().into_body() == body);
    });
}

/// For one client.
async fn lossy_way_to(server: SocketAddr) -> SocketAddr {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap();
    tokio::spawn(async move {
        let (mut client, mut room, mut random) = (server, [0; 2000], fastrand::Rng::with_seed(1));
        while let Ok((length, from)) = socket.recv_from(&mut room).await {
            client = if from == server { client } else { from };
            if random.u8(..20) > 0 {
                _ = socket.send_to(&room[..length], if from == server { client } else { server }).await;
            }
        }
    });
    address
}

/// The form and the type in a packet's first byte.
const RETRY: u8 = 0xb0;
