/* Gives asv's site the report's units, and says what its views show. It runs after asv's own. */
$(function () {
  "use strict";

  const SIZES = ["B", "KiB", "MiB", "GiB", "TiB"].map((name, power) => [name, name, 1024 ** power]);
  const TIMES = ["ns", "µs", "ms", "s"].map((name, power) => [name, name, 1000 ** (power - 3)]);
  const digits = (x) => (Math.abs(x) >= 99.95 ? Math.round(x) : Number(x.toPrecision(3)));

  $.asv.mem_units = SIZES;
  $.asv.pretty_unit = function (value, unit) {
    const scales = { bytes: SIZES, seconds: TIMES }[unit];
    if (!scales) return String(digits(value));
    const [name, , scale] = scales.findLast((each) => Math.abs(value) >= each[2]) ?? scales[0];
    return `${digits(value / scale)} ${name}`;
  };
  $.fn.stupidtable.overrides.value = function (a, b) {
    const scale = (text) => [...SIZES, ...TIMES].find(([name]) => text.endsWith(` ${name}`));
    const size = (text) => parseFloat(text) * (scale(text)?.[2] ?? 1);
    return size(a) - size(b);
  };

  /* A tile draws only lines, which one run doesn't make, and doesn't say whose they are. */
  $.plot.plugins.push({
    name: "tiles",
    init(plot) {
      plot.hooks.processOptions.push((_, options) => {
        const tile = plot.getPlaceholder();
        if (!tile.hasClass("benchmark-plot")) return;
        const benchmark = $.asv.main_json.benchmarks[tile.attr("id").replace("summarygrid-", "")];
        Object.assign(options.series.points, { show: true, radius: 2 });
        Object.assign(options.xaxes[0], { autoscaleMargin: 0.05 });
        Object.assign(options.yaxes[0], { autoscaleMargin: 0.3 });
        tile.attr("data-host", benchmark.tile);
      });
    },
  });

  /* A graph's axis takes the unit of its smallest figure, and then reads "1.75e+6". */
  $.plot.plugins.push({
    name: "units",
    init(plot) {
      plot.hooks.processOptions.push((_, { yaxes: [axis] }) => {
        const unit = /seconds$/.test(axis.axisLabel) ? "seconds" : /B$|^bytes$/.test(axis.axisLabel) && "bytes";
        if (!unit) return;
        axis.axisLabel = "";
        axis.tickFormatter = (value) => (value ? $.asv.pretty_unit(value, unit) : "0");
      });
    },
  });

  /* The legend names every allocator on every host, also those with nothing to draw. */
  $.plot.plugins.push({
    name: "legend",
    init(plot) {
      plot.hooks.processRawData.push((_, series, points) => {
        const isDrawn = points.some((point) => Number.isFinite(point?.[1]));
        series.label = isDrawn && series.label?.replace(/(^|; )(allocator|case|machine|runs)-/g, "$1");
      });
    },
  });

  const note = (html) => $('<p class="site-note"></p>').html(html);
  $("#nav .navbar-text").html('<a href="../index.html">← allocbench\'s report</a>')
    .append('<a id="project-name" hidden></a>');
  $("#summarygrid-display").prepend(note(
    "Each tile follows the host that it names, run by run: the mean of all its allocators and " +
    "cases, each over its own first figure. Click a tile for the figures."));
  $("#summarylist-body").prepend(note(
    "A value is from the host's latest run of that kind, as <code>allocbench show</code> prints " +
    "it. Earlier times, here and in the graphs, are adjusted to that run's CPU speed."));
  $("#regressions-display").prepend(note(
    "These are the steps that asv finds in a series, where they are over the limit for a " +
    "headline time. asv doesn't allow for a metric's noise or for its own, wider limit, so a " +
    'step here is a lead to follow, and a run with one may still pass. <a href="../index.html' +
    '#drivers">The verdict</a> is what decides. "Ignore" hides a step in this browser only.'));
});
