// The manual's links and images are written for the repository. This adapts them to rustdoc's layout.
for (const link of document.querySelectorAll(".top-doc a[href]")) {
    const target = link.getAttribute("href");
    const page = target.match(/^([a-z-]+)\.md(#.*)?$/);
    if (page) {
        link.href = `../${page[1].replaceAll("-", "_")}/index.html${page[2] ?? ""}`;
    } else if (target.startsWith("../") && !target.includes(".html")) {
        // Other files of the repository are not part of the rustdoc.
        link.replaceWith(...link.childNodes);
    }
}
for (const image of document.querySelectorAll(".top-doc img")) {
    const svg = document.getElementById(image.getAttribute("src"));
    if (svg) {
        image.src = `data:image/svg+xml,${encodeURIComponent(svg.textContent.trim())}`;
    }
}
