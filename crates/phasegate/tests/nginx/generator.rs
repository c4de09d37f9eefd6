//! Makes configs that NGINX accepts: trees of locations with directives of every phase.

use fastrand::Rng;

pub(crate) fn config(rng: &mut Rng) -> String {
    let mut text = format!("{HTTP}{}", some(rng, SETTINGS, 2));
    for names in ["a", "*.example ~^(?<sub>b)\\."] {
        text += &format!(
            "server {{ listen 80; server_name {names};\n{}{}{}{NAMED}}}\n",
            some(rng, SETTINGS, 3),
            some(rng, SCRIPT, 1),
            locations(rng, "", 0),
        );
    }
    text + "# GET http://a/ http://b.example/a/b/7.css http://a/a/index.html http://c.example/static/a.css\n"
}

/// Up to `most` lines, no two of which start with the same word.
fn some(rng: &mut Rng, lines: &[&str], most: usize) -> String {
    let mut chosen: Vec<&str> = Vec::new();
    for _ in 0..rng.usize(..=most) {
        let line = rng.choice(lines).unwrap();
        if chosen.iter().all(|other| other.split(' ').next() != line.split(' ').next()) {
            chosen.push(line);
        }
    }
    chosen.iter().map(|line| format!("  {line}\n")).collect()
}

/// Locations within the prefix `parent`, each of which names itself in its answers.
fn locations(rng: &mut Rng, parent: &str, depth: u8) -> String {
    let literals = ["/", "/a", "/a/", "/a/b/", "/a/b", "/ab", "/7/", "/static/"]
        .map(|path| format!("{}{path}", parent.trim_end_matches('/')));
    let literals = literals.iter().filter(|path| path.len() > parent.len());
    let prefixes = literals.clone().map(|path| (*rng.choice(&["", "", "^~"]).unwrap(), path.as_str()));
    let mut choices: Vec<_> = prefixes.collect();
    choices.extend(literals.map(|path| ("=", path.as_str())));
    choices.extend([("~", r"\.(css)$"), ("~*", "png$"), ("~", "^/a/(b.*)"), ("~", r"\d")]);
    rng.shuffle(&mut choices);
    let mut text = String::new();
    for (sign, path) in choices.into_iter().take(if depth == 0 { 7 } else { 2 }) {
        let mut body = some(rng, SETTINGS, 2) + &some(rng, SCRIPT, 1) + &some(rng, IN_LOCATION, 1);
        let is_plain = !sign.starts_with('~') && !body.contains("limit_except");
        let contents = if is_plain && rng.bool() { BY_PREFIX } else { CONTENT };
        body += rng.choice(contents).unwrap();
        text += &format!(
            "location {sign} {path} {{ add_header X-In \"{} $uri $v\" always;\n{body}\n",
            rng.u8(..)
        );
        if matches!(sign, "" | "^~") && depth < 2 && rng.u8(..3) == 0 {
            text += &locations(rng, path, depth + 1);
        }
        text += "}\n";
    }
    text
}

const HTTP: &str = r#"root @DIR@/www; types { text/html html; text/css css; } uninitialized_variable_warn off;
auth_basic_user_file users; include cgi_params;
map $uri $kind { default page; ~*\.(?<ending>css|png)$ asset-$ending; /a/ folder; }
geo $near { default 0; 127.0.0.2/31 1; }
"#;

const NAMED: &str = r#"location @app { set $v named; proxy_pass http://127.0.0.1:3002; }
location = /ask { internal; if ($http_cookie) { return 204; } return 401; }
"#;

const SETTINGS: &[&str] = &[
    "deny 127.0.0.3;",
    "allow 127.0.0.2; deny 127.0.0.0/29;",
    "satisfy any;",
    "auth_basic Staff;",
    "auth_basic off;",
    "auth_request /ask;",
    "auth_request off;",
    "charset utf-8;",
    "expires max;",
    "expires -1;",
    "etag off;",
    "default_type text/x-other;",
    "index none.html index.html;",
    "index /static/a.css;",
    "autoindex on;",
    "error_page 404 /50x.html;",
    "error_page 403 404 =200 /static/a.css;",
    "error_page 401 404 405 502 = @app;",
    "error_page 403 =301 http://other.example$uri;",
    "recursive_error_pages on;",
    "client_max_body_size 100;",
    "absolute_redirect off;",
    "port_in_redirect off;",
    "server_name_in_redirect on;",
    "add_header X-Kind $kind-$near;",
    "add_header Cache-Control private always;",
    "gzip on; gzip_min_length 1; gzip_types text/plain text/css; gzip_vary on;",
    "sub_filter The A; sub_filter_types *;",
    "proxy_set_header Host $host;",
    "proxy_set_header X-Where \"$uri $args $kind\";",
    "proxy_set_header Cookie \"\";",
    "proxy_http_version 1.1;",
    "proxy_intercept_errors on;",
    "proxy_hide_header Set-Cookie;",
    "proxy_pass_header X-Accel-Expires;",
    "proxy_method POST;",
    "proxy_pass_request_headers off;",
    "fastcgi_index index.php;",
];

const SCRIPT: &[&str] = &[
    "set $v $arg_a$request_method;",
    "rewrite ^/a/(.*)$ /static/$1 last;",
    "rewrite ^/a/b/(.*)$ /a/$1?from=$1 break;",
    "rewrite ^/static/(.*)$ /a/$1?;",
    "rewrite ^(.*)/to-path$ $1/ permanent;",
    "rewrite (?i)^/(.*)\\.png$ http://other.example/$1 redirect;",
    "if ($args ~ ^a=(?<rest>.*)) { set $v $rest; }",
    "if ($request_method !~ ^(GET|HEAD|POST)$) { return 405; }",
    "if (!-e $request_filename) { rewrite ^ /index.html last; }",
    "if (-d $request_filename) { set $v folder; break; }",
    "if ($near = 0) { return 403; }",
    "if ($http_user_agent ~* bot) { return 200 \"no $host\"; }",
];

const IN_LOCATION: &[&str] = &[
    "internal;",
    "limit_except GET { deny 127.0.0.2; }",
    "try_files $uri $uri/ =404;",
    "try_files $uri @app;",
    "try_files $uri.html $uri/index.html /static/a.css?$args;",
    "if ($args) { add_header X-If $args; expires epoch; }",
];

const CONTENT: &[&str] = &[
    "",
    "",
    "root @DIR@/www/a;",
    "return 200 \"$uri $args $sub\";",
    "return 302 /a/$is_args$args;",
    "return 404;",
    "proxy_pass http://127.0.0.1:3001;",
    "proxy_pass http://127.0.0.1:3001;",
    "proxy_pass http://127.0.0.1:3001/v/$kind$is_args$args;",
    "fastcgi_pass 127.0.0.1:3003;",
];

const BY_PREFIX: &[&str] = &[
    "alias @DIR@/www/static/;",
    "proxy_pass http://127.0.0.1:3001/;",
    "proxy_pass http://127.0.0.1:3001/x;",
    "proxy_pass http://127.0.0.1:3001/app/;",
];
