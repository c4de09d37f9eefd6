//! `geoip`, on files from MaxMind's own writer.

use std::{fs, process::Command};

use phasegate::{
    kit::{Request, Test},
    modules::GeoIp,
};
use phasegate_testbed::Site;

use super::{origin, site};

const WRITER: &str = r#"
use MaxMind::DB::Writer::Tree;
my ($file, $bits, %networks) = @ARGV;
my %types = (country => 'map', continent => 'map', names => 'map', autonomous_system_number => 'uint32');
my $tree = MaxMind::DB::Writer::Tree->new(
    ip_version => 6, record_size => $bits, database_type => 'test', description => { en => 'test' },
    remove_reserved_networks => 0, map_key_type_callback => sub { $types{ $_[0] } // 'utf8_string' });
while (my ($network, $value) = each %networks) {
    $tree->insert_network($network, $value =~ /^\d+$/ ? { autonomous_system_number => $value }
        : $value eq 'none' ? { note => 'none' }
        : { continent => { code => 'EU', names => { en => 'x' x 300 } }, country => { iso_code => $value } });
}
open my $out, '>:raw', $file or die;
$tree->write_tree($out);
"#;

pub(crate) fn write(site: &Site, name: &str, bits: u32, networks: &str) {
    let mut perl = Command::new("perl");
    let ran = perl
        .args(["-e", WRITER])
        .arg(site.path(name))
        .arg(bits.to_string())
        .args(networks.split(' '))
        .output()
        .unwrap();
    assert!(ran.status.success(), "install it with: apt-get install libmaxmind-db-writer-perl\n{ran:?}");
}

const TABLES: &str = r#"
geoip.files = ['country.mmdb', 'asn.mmdb']
firewall.rules = [{ when = 'ip.src.country in {"se" "NO"} or ip.src.asnum eq 4200000000', action = 'block' }]
headers.request = [{ set = { x-seen = '{{ip.src.country}}/{{ip.src.continent}}/{{ip.src.asnum}}' } }]
"#;
const COUNTRIES: &str = "::192.0.2.0/121 FI ::192.0.2.128/121 SE 2001:db8::/32 DE";

#[test]
fn rules_and_templates_know_where_a_client_is() {
    let origin = origin();
    for bits in [24, 28, 32] {
        let site = site(&origin, TABLES);
        write(&site, "country.mmdb", bits, COUNTRIES);
        write(&site, "asn.mmdb", bits, "::192.0.2.0/120 64496 ::198.51.100.0/120 4200000000");
        let proxy = site.start();
        let from = |ip| {
            proxy
                .connect()
                .send(format!("GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: {ip}\r\n\r\n"))
                .response()
        };
        assert_eq!(
            ["192.0.2.127", "2001:db8::1", "203.0.113.1"].map(|ip| from(ip).text()),
            ["FI/EU/64496", "DE/EU/", "//"]
        );
        assert_eq!(["192.0.2.128", "198.51.100.7"].map(|ip| from(ip).status()), [403, 403]);
    }
}

#[test]
fn a_wrong_file_is_named_with_its_cause() {
    let site = site(&origin(), "geoip.files = ['a.mmdb']");
    let refusal = || site.cli("check", &[]).stderr;
    write(&site, "a.mmdb", 24, "2001:db8::/32 none");
    assert!(refusal().contains("neither countries nor AS numbers"));
    site.write("a.mmdb", b"\x1f\x8b\x08");
    assert!(refusal().contains("unpack it"));
    site.write("a.mmdb", "network,country");
    assert!(refusal().contains("not a MaxMind database"));
}

#[test]
fn no_damage_to_a_file_makes_the_module_fail() {
    let site = site(&origin(), "");
    write(&site, "a.mmdb", 28, COUNTRIES);
    let (whole, mut random, mut loaded) =
        (fs::read(site.path("a.mmdb")).unwrap(), fastrand::Rng::with_seed(1), 0);
    for _ in 0..1000 {
        let mut file = whole.clone();
        (0..4).for_each(|_| file[random.usize(..whole.len())] = random.u8(..));
        match Test::try_with_files::<GeoIp>("files = ['a']", &[("a", &file)]) {
            Ok(mut test) => {
                loaded += 1;
                assert_eq!(
                    ["192.0.2.1", "2001:db8::1"].map(|ip| test.send(Request::get("/").ip(ip)).status),
                    [200, 200]
                );
            }
            Err(error) => assert!(error.contains("MaxMind"), "{error}"),
        }
    }
    assert!(loaded > 500, "{loaded}");
}
