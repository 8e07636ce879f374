//! Rewrites proto comments as Markdown that rustdoc shows as written and never runs.

use prost_build::Comments;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use pulldown_cmark_to_cmark::{calculate_code_block_token_count, cmark_with_options};

/// The extensions that rustdoc turns on, since they decide what counts as a code block.
const RUSTDOC: Options = Options::ENABLE_TABLES
    .union(Options::ENABLE_FOOTNOTES)
    .union(Options::ENABLE_STRIKETHROUGH)
    .union(Options::ENABLE_TASKLISTS);

/// Marks every code block in `comment` as text, and turns what looks like HTML into text.
pub(crate) fn to_docs(comment: &str) -> String {
    let text = without_margin(comment);
    // Most comments have no Markdown, whose parser is slow in an unoptimized build script.
    if text.trim_end().split("\n\n").flat_map(|paragraph| paragraph.split('\n')).all(is_prose) {
        return text.trim_end().to_owned();
    }
    let events: Vec<Event> = Parser::new_ext(&text, RUSTDOC)
        .map(|event| match event {
            Event::Start(Tag::CodeBlock(_) | Tag::HtmlBlock) => {
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced("text".into())))
            }
            Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::CodeBlock),
            Event::Html(text) => Event::Text(text),
            Event::InlineHtml(text) => Event::Text(text),
            other => other,
        })
        .collect();
    let options = pulldown_cmark_to_cmark::Options {
        code_block_token_count: calculate_code_block_token_count(&events).unwrap_or(3),
        ..Default::default()
    };
    let mut docs = String::new();
    // A few odd texts read differently once rewritten. Those are shown verbatim.
    if cmark_with_options(&events, &mut docs, RUSTDOC, options).is_err() || has_doctest(&docs) {
        let fence = "`".repeat(text.matches('`').count() + 3);
        return format!("{fence}text\n{text}{fence}");
    }
    docs.trim_start_matches('\n').to_owned()
}

fn is_prose(line: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b" .,;:?'\"()/-".contains(&byte);
    line.starts_with(|first: char| first.is_ascii_alphabetic()) && line.bytes().all(is_plain)
}

/// Whether rustdoc would find a test in `docs`, once prost-build has added its own escapes.
fn has_doctest(docs: &str) -> bool {
    let leading = docs.lines().map(str::to_owned).collect();
    let mut code = String::new();
    Comments { leading, ..Comments::default() }.append_with_indent(0, &mut code);
    let docs = without_margin(&code.replace("\n///", "\n").replacen("///", "", 1));
    let text = CodeBlockKind::Fenced("text".into());
    Parser::new_ext(&docs, RUSTDOC)
        .any(|event| matches!(event, Event::Start(Tag::CodeBlock(kind)) if kind != text))
}

/// Removes the indentation that all lines share, and what is left of `///` and `/**`.
fn without_margin(comment: &str) -> String {
    let comment = comment.trim_prefix('*');
    let slashes = comment.lines().all(|line| line.starts_with('/'));
    let lines = || comment.lines().map(|line| line[usize::from(slashes)..].trim_end());
    let indent = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let margin = lines().filter(|line| !line.is_empty()).map(indent).min().unwrap_or(0);
    lines().flat_map(|line| [line.get(margin..).unwrap_or(""), "\n"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prose_is_kept_and_code_becomes_text() {
        for (comment, docs) in [
            (" Places an order.\n Twice, if asked.\n", "Places an order.\nTwice, if asked."),
            ("/ Three slashes.\n/ Again.\n", "Three slashes.\nAgain."),
            ("*\n A block.\n", "A block."),
            (" Like so:\n\n     a = 1\n", "Like so:\n\n```text\na = 1\n```"),
            (" ```rust\n panic!()\n ```\n", "```text\npanic!()\n```"),
            (" ```\n never closed\n", "```text\nnever closed\n```"),
            ("1. a\n\t    ~~~\n", "1. a\n   \\~\\~\\~"),
            (" A List<Item> of them.\n", "A List\\<Item> of them."),
        ] {
            assert_eq!(to_docs(comment), docs);
        }
    }

    #[test]
    fn no_comment_yields_a_doctest() {
        const PIECES: [&str; 22] = [
            "\n", "\n", "\n\n", " ", "  ", "    ", "\t", "```", "````", "~~~", "rust", "word",
            "- ", "1. ", "> ", "<p>", "# ", "[^a]: ", "`", "*", "|", "---",
        ];
        assert!(has_doctest("a\n\n    b") && has_doctest("- ```\n  b"));
        let mut seed = 0x9e37_79b9_7f4a_7c15_u64;
        let mut piece = || {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            PIECES[(seed >> 33) as usize % PIECES.len()]
        };
        for _ in 0..5_000 {
            let comment: String = (0..12).map(|_| piece()).collect();
            let docs = to_docs(&comment);
            assert!(!has_doctest(&docs), "{comment:?} became {docs:?}");
        }
    }
}
