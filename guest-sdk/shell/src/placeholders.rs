//! GNU parallel's replacement strings.

/// The arguments for one input, which is added to them if none has a placeholder.
pub fn fill(args: &[String], input: &str, id: u64) -> Vec<String> {
    let (folder, name) = input.rsplit_once('/').unwrap_or((".", input));
    let extension = name.rfind('.').map_or(0, |dot| name.len() - dot);
    let values = [
        ("{}", input),
        ("{.}", &input[..input.len() - extension]),
        ("{/}", name),
        ("{/.}", &name[..name.len() - extension]),
        ("{//}", if folder.is_empty() { "/" } else { folder }),
        ("{#}", &id.to_string()),
    ];
    let (mut filled, mut has_placeholder) = (Vec::new(), false);
    for mut rest in args.iter().map(String::as_str) {
        let mut arg = String::new();
        // In one pass, so that an input's own braces stay as they are.
        while let Some(start) = rest.find('{') {
            let found = values.iter().find(|(placeholder, _)| rest[start..].starts_with(placeholder));
            let (placeholder, value) = found.unwrap_or(&("{", "{"));
            has_placeholder |= found.is_some();
            arg.extend([&rest[..start], value]);
            rest = &rest[start + placeholder.len()..];
        }
        filled.push(arg + rest);
    }
    filled.extend((!has_placeholder).then(|| input.into()));
    filled
}

#[cfg(test)]
mod tests {
    fn fill(args: &str, input: &str) -> String {
        super::fill(&Vec::from_iter(args.split(' ').map(String::from)), input, 7).join(" ")
    }

    #[test]
    fn each_placeholder_takes_its_part_of_the_path() {
        let all = "{} {.} {/} out/{/.}.bin {//} {#}";
        assert_eq!(fill(all, "a.d/b.c.txt"), "a.d/b.c.txt a.d/b.c b.c.txt out/b.c.bin a.d 7");
        assert_eq!(fill(all, "{#}"), "{#} {#} {#} out/{#}.bin . 7");
        assert_eq!(fill("{{}} {.} {//}", "/a.d/é"), "{/a.d/é} /a.d/é /a.d");
        assert_eq!(fill("{x} {", "a"), "{x} { a");
    }
}
