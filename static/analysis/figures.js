// Renders each figure from the JSON in its container, and expands collapsed tables for printing.
for (const container of document.querySelectorAll(".report-plot")) {
  const { data, layout } = JSON.parse(container.textContent);
  container.replaceChildren();
  Plotly.newPlot(container, data, layout, {
    modeBarButtons: [["toImage"]],
    displaylogo: false,
    toImageButtonOptions: { format: "svg" },
  });
}
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll(".report details")) details.open = true;
});
