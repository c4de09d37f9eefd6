//! Follows docs/guides/migration.md under load, with Debian's own units and rules for NGINX, php-fpm and logrotate.

use std::fs;

use phasegate_testbed::{Connection, Message};

use crate::{
    migration::{guide::blocks, rig::read},
    restarts::{
        load::under_load,
        support::{ROOT, shell, until},
        systemd::{HTTP, install, sh, with_systemd},
    },
};

/// NGINX's quitting would close connections under clients that never retry, so it keeps none alive.
const SITE: &str = "server {
    listen 80 default_server; listen [::]:80 default_server; keepalive_timeout 0;
    root /var/www/site;
    location / { try_files $uri /index.php$is_args$args; }
    location /files/ { }
    location ~ \\.php$ { include snippets/fastcgi-php.conf; fastcgi_pass unix:/run/php/php8.2-fpm.sock; }
}";

/// Starts the site on NGINX, and returns the guide's blocks of commands.
fn php_site_on_nginx() -> Vec<String> {
    drop(install());
    sh(&format!(
        "install -m 644 '{ROOT}'/deploy/phasegate-nginx*.service /lib/systemd/system/nginx.service /lib/systemd/system/php8.2-fpm.service /etc/systemd/system
         install -d -o www-data /run/php; systemctl daemon-reload
         install -d /var/www/site/files; cd /var/www/site
         echo '<?php echo file_get_contents(\"php://input\");' > index.php
         printf open > files/open.txt; printf closed > files/closed.txt; chmod 644 index.php files/open.txt; chmod 600 files/closed.txt
         install -m 640 -g www-data files/open.txt files/group.txt; rm -f /etc/nginx/sites-enabled/* /var/log/nginx/*"
    ));
    fs::write("/etc/nginx/sites-enabled/site", SITE).unwrap();
    sh("systemctl start php8.2-fpm nginx");
    blocks(&read("docs/guides/migration.md")).map(|(_, commands)| format!("set -e\n{commands}")).collect()
}

fn get(target: &str) -> Message {
    Connection::to(HTTP).get("site.example", target)
}

fn is_by_nginx(response: &Message) -> bool {
    response.header("server").is_some_and(|name| name.starts_with("nginx"))
}

fn wait_until_inactive(unit: &str) {
    until(unit, || shell(&format!("systemctl is-active {unit}")).stdout == "inactive\n");
}

fn file_statuses() -> [u16; 3] {
    ["open", "group", "closed"].map(|name| get(&format!("/files/{name}.txt")).status())
}

#[test]
fn a_php_site_moves_off_nginx_and_back_and_loses_no_request() {
    with_systemd(|| {
        let guide = php_site_on_nginx();
        under_load(HTTP, || {
            assert_eq!(file_statuses(), [200, 200, 403]);
            guide[..3].iter().for_each(|commands| _ = sh(commands));
            wait_until_inactive("nginx");
            assert!(!is_by_nginx(&get("/")));
            assert_eq!(file_statuses(), [200, 200, 403]);

            sh("logrotate --force /etc/logrotate.d/nginx");
            until("the new log is written", || sh("cat /var/log/nginx/access.log").contains("POST"));

            let names_us = || {
                let pid = sh("systemctl show phasegate-nginx --value -p MainPID");
                fs::read_to_string("/run/nginx.pid").is_ok_and(|named| named.trim() == pid)
            };
            until("the pid file names Phasegate", names_us);
            sh("systemctl reload phasegate-nginx");
            until("the pid file names the successor", names_us);
            sh(
                "sed -i 's|location /files/ { }|location /files/ { return 410; }|' /etc/nginx/sites-enabled/site; nginx -s reload",
            );
            until("the change is in force", || get("/files/open.txt").status() == 410);

            sh(&guide[3]);
            wait_until_inactive("phasegate-nginx");
            assert!(is_by_nginx(&get("/")));
        });
    });
}

#[test]
fn the_careful_way_compares_files_and_loses_no_request() {
    with_systemd(|| {
        let guide = php_site_on_nginx();
        under_load(HTTP, || {
            sh(&guide[4]);
            wait_until_inactive("nginx");
            assert_eq!(file_statuses(), [200, 200, 403]);
            assert!(is_by_nginx(&get("/files/none.txt")));

            let change = |to: &str| {
                let site = fs::read_to_string("/etc/nginx/sites-enabled/site").unwrap();
                fs::write(
                    "/etc/nginx/sites-enabled/site",
                    site.replace("location /files/", &format!("{to} location /files/")),
                )
                .unwrap();
                sh("phasegate reload -c /etc/phasegate/nginx.toml");
            };
            // Without the copy, only Phasegate reads this change, so it has something to find.
            sh("mkdir -p /var/www/other/files; printf OPEN > /var/www/other/files/open.txt; chmod -R a+rX /var/www/other
                sed -i 's/^copy/#copy/' /etc/phasegate/nginx.toml");
            change("location = /files/open.txt { root /var/www/other; }");
            assert_eq!(get("/files/open.txt").text(), "open");
            until("the file differs", || sh(&guide[5]).contains("the body differs at status 200"));
            let found = sh(&guide[5]);
            assert_eq!(found.matches(" in zone ").count(), 1, "{found}");

            sh("sed -i 's/^#copy/copy/' /etc/phasegate/nginx.toml");
            change("location = /files/group.txt { deny all; }");
            until("NGINX has the new rule", || get("/files/group.txt").status() == 403);

            sh("logrotate --force /etc/logrotate.d/nginx");
            until("NGINX writes the new log", || sh("cat /var/log/nginx/access.log").contains("POST"));

            guide[6..].iter().for_each(|commands| _ = sh(commands));
            assert_eq!(get("/files/open.txt").text(), "OPEN");
            assert_eq!(shell("pgrep -x nginx").stdout, "");
        });
    });
}
