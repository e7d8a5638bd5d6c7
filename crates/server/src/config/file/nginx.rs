//! Refuses nginx's `$variables`, which would otherwise be sent to clients as they are written.

/// Variables, and what to write in their place. A name that ends in `_` is a prefix.
const VARIABLES: [(&str, &str); 6] = [
    (
        "host http_host server_name",
        "write {host} in a redirect or a header; a back end gets the client's Host without a setting",
    ),
    (
        "request_uri uri document_uri args is_args query_string",
        "write {path} in a redirect or rewrite, which keeps the query by itself, and {uri} in a header",
    ),
    (
        "remote_addr binary_remote_addr realip_remote_addr proxy_add_x_forwarded_for scheme \
         request_id http_upgrade connection_upgrade",
        "a back end gets X-Forwarded-For, X-Forwarded-Proto, X-Request-Id and Upgrade without a setting, \
         and a header can hold {client}, {scheme} and {request-id}",
    ),
    (
        "document_root realpath_root request_filename request_method content_type content_length \
         path_info remote_port server_addr server_port server_protocol https fastcgi_",
        "a script gets the usual CGI variables without a setting",
    ),
    (
        "remote_user ssl_client_s_dn",
        "write {user} in a header; a script gets REMOTE_USER without a setting",
    ),
    (
        "hostname proxy_host proxy_port request_time time_iso8601 time_local nginx_version \
         http_ sent_http_ upstream_ cookie_ arg_ ssl_ geoip_",
        "write the value itself, or ${NAME} for an environment variable",
    ),
];

/// Fails at the first variable in `text`. `$$name` is no variable, and becomes `$name`.
pub fn refuse_variables(text: &str) -> Result<String, String> {
    let mut pieces = text.split('$');
    let mut plain = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let mut words = piece.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let name = words.next().unwrap_or_default();
        match advice(&name.to_ascii_lowercase()) {
            Some(_) if plain.ends_with('$') => {}
            Some(advice) => {
                return Err(format!(
                    "${name} is a variable of nginx: {advice} (`$${name}` gives the text itself)"
                ));
            }
            None => plain.push('$'),
        }
        plain.push_str(piece);
    }
    Ok(plain)
}

fn advice(name: &str) -> Option<&'static str> {
    let is_it = |known: &str| known == name || (known.ends_with('_') && name.starts_with(known));
    let mut groups = VARIABLES.iter();
    Some(groups.find(|(names, _)| names.split(' ').any(is_it))?.1)
}
