//! The HTML skeleton of a page, and its components. Every `&str` that they take is escaped as text.

use std::fmt::{self, Display};
pub(super) use treeforge_rollout::format_significant;

use html_escape::encode_quoted_attribute;

use super::chart::find_finite_bounds;

/// Markup, as opposed to text.
#[derive(Clone, Debug, Default)]
pub(super) struct Html(pub String);

impl Display for Html {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromIterator<Self> for Html {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

/// Text, safe in an element or in a quoted attribute.
pub(super) fn escape_text(text: &str) -> Html {
    Html(encode_quoted_attribute(text).into_owned())
}

/// An element that holds only text, such as a `p` or a `pre`.
pub(super) fn render_element(tag: &'static str, content: &str) -> Html {
    Html(format!("<{tag}>{}</{tag}>\n", escape_text(content)))
}

/// A shell command.
pub(super) fn render_command(command: &str) -> Html {
    Html(format!(
        "<pre class=\"command\">{}</pre>\n",
        escape_text(command)
    ))
}

/// A complete page. Its content security policy forbids every request.
pub(super) fn render_document(title: &str, sections: impl IntoIterator<Item = Html>) -> String {
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; \
         img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n\
         <link rel=\"icon\" href=\"data:,\">\n<title>{title}</title>\n<style>\n{style}</style>\n\
         </head>\n<body>\n<main>\n<h1>{title}</h1>\n{body}</main>\n\
         <script>\n{script}</script>\n</body>\n</html>\n",
        title = escape_text(title),
        style = include_str!("page.css"),
        script = include_str!("page.js"),
        body = Html::from_iter(sections),
    )
}

/// Cards under a heading, in two columns on a wide screen; nothing if they are all empty.
pub(super) fn render_section(heading: &str, cards: impl IntoIterator<Item = Html>) -> Html {
    let cards = Html::from_iter(cards);
    if cards.0.is_empty() {
        return cards;
    }
    let heading = render_element("h2", heading);
    Html(format!(
        "<section>\n{heading}<div class=\"cards\">\n{cards}</div>\n</section>\n"
    ))
}

/// A figure or table, with a caption that says how to read it. Backticks there mark code.
pub(super) fn render_card(
    title: &str,
    content: impl IntoIterator<Item = Html>,
    caption: &str,
) -> Html {
    render_figure("", title, Html::from_iter(content), caption)
}

/// A [`render_card`] across the whole page.
pub(super) fn render_wide_card(
    title: &str,
    content: impl IntoIterator<Item = Html>,
    caption: &str,
) -> Html {
    render_figure(" class=\"wide\"", title, Html::from_iter(content), caption)
}

/// `text`, in which backticks mark code.
pub(super) fn render_inline_code(text: &str) -> Html {
    let render_part = |(index, part): (usize, &str)| match index % 2 {
        0 => escape_text(part),
        _ => Html(format!("<code>{}</code>", escape_text(part))),
    };
    text.split('`').enumerate().map(render_part).collect()
}

fn render_figure(class: &str, title: &str, content: Html, caption: &str) -> Html {
    let caption = render_inline_code(caption);
    let title = render_element("h3", title);
    Html(format!(
        "<figure{class}>\n{title}{content}<figcaption>{caption}</figcaption>\n</figure>\n"
    ))
}

/// A table of text.
pub(super) fn render_table<const N: usize>(
    head: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Html {
    let head: Html = head.iter().map(|cell| render_element("th", cell)).collect();
    let row = |cells: [String; N]| {
        let cells: Html = cells
            .iter()
            .map(|cell| render_element("td", cell))
            .collect();
        Html(format!("<tr>{cells}</tr>\n"))
    };
    let rows: Html = rows.into_iter().map(row).collect();
    Html(format!("<table>\n<tr>{head}</tr>\n{rows}</table>\n"))
}

/// The policy's labelled `rows`, beside the values of the baseline's if it has any.
pub(super) fn render_paired_table(
    rows: Vec<[String; 2]>,
    baseline_rows: Option<Vec<[String; 2]>>,
) -> Html {
    let Some(baseline_rows) = baseline_rows else {
        return render_table(["", "This policy"], rows);
    };
    let join = |([label, value], [_, other]): ([String; 2], [String; 2])| [label, value, other];
    render_table(
        ["", "This policy", "Baseline"],
        std::iter::zip(rows, baseline_rows).map(join),
    )
}

/// Content that expands on a click.
pub(super) fn render_details(summary: &str, content: Html) -> Html {
    Html(format!(
        "<details>{}{content}</details>\n",
        render_element("summary", summary)
    ))
}

/// `value` to four significant digits.
pub(super) fn format_number(value: f64) -> String {
    format_significant(value, 4)
}

/// The least and the greatest of the finite `values`.
pub(super) fn format_range(values: impl Iterator<Item = f32>) -> String {
    let (low, high) = find_finite_bounds(values.map(f64::from));
    match (format_number(low), format_number(high)) {
        _ if low > high => "–".into(),
        (low, high) if low == high => low,
        (low, high) => format!("{low} to {high}"),
    }
}

/// `fraction` as a percentage, which is 0 or 100 only if it is exactly that.
pub(super) fn format_percent(fraction: f64) -> String {
    match 100.0 * fraction {
        percent if percent > 0.0 && percent < 0.1 => "<0.1%".into(),
        percent if percent > 99.9 && percent < 100.0 => ">99.9%".into(),
        percent => format!("{}%", (percent * 10.0).round() / 10.0),
    }
}

/// `count` and its `noun`, in the plural unless `count` is 1.
pub(super) fn format_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `text`, truncated to at most `limit` characters.
pub(super) fn truncate_text(text: &str, limit: usize) -> String {
    match text.chars().nth(limit) {
        None => text.to_owned(),
        Some(_) => text.chars().take(limit - 1).chain(['…']).collect(),
    }
}
