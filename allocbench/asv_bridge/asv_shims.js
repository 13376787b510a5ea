/* What asv's site uses of three small libraries that no Python package carries. */
(function ($) {
  "use strict";

  /* The site writes <b/> for <b></b>, which jQuery stopped reading in 3.5. */
  $.htmlPrefilter = (html) => html.replace(/<(?!br\b)(\w+)([^<>]*)\/>/g, "<$1$2></$1>");

  /* blueimp-md5: the site only needs a stable key for each regression that a reader hides. It
     uses that as an element's id, so the key is the text in hexadecimal. */
  window.md5 = (text) => [...text].map((letter) => letter.codePointAt(0).toString(16)).join("");

  /* stupid-table-plugin: sorts a table by the column whose heading is clicked. */
  const orders = {
    string: (a, b) => String(a).localeCompare(String(b)),
    float: (a, b) => parseFloat(a) - parseFloat(b),
  };

  $.fn.stupidtable = function (more) {
    return this.data("orders", { ...orders, ...more, ...$.fn.stupidtable.overrides })
      .on("click", "th[data-sort]", function () {
        $(this).stupidsort();
      });
  };
  $.fn.stupidtable.overrides = {};

  $.fn.stupidsort = function (wanted) {
    const table = this.closest("table");
    const order = table.length && table.data("orders")[this.data("sort")];
    if (!order) return this;
    const column = this.index();
    const direction = wanted || (this.data("direction") === "asc" ? "desc" : "asc");
    const key = (row) => row.cells[column].dataset.sortValue ?? row.cells[column].textContent;
    const body = table.children("tbody");
    const sign = direction === "asc" ? 1 : -1;
    body.append(body.children().get().sort((a, b) => sign * order(key(a), key(b))));
    this.data("direction", direction).siblings().removeData("direction");
    this.parent().children().removeClass("asc desc");
    this.addClass(direction);
    /* The site answers with a step in the browser's history. After a sort that it made itself, that
       step would undo each press of Back. */
    if (!wanted) table.trigger("aftertablesort", { column, direction });
    return this;
  };

  /* flot-orderbars: puts the bars of one category side by side. */
  $.plot.plugins.push({
    name: "orderBars",
    init(plot) {
      plot.hooks.processDatapoints.push((_, series, { points, pointsize }) => {
        if (!series.bars.show || series.bars.order === undefined) return;
        const all = plot.getData();
        const shift = (all.indexOf(series) - (all.length - 1) / 2) * series.bars.barWidth;
        for (let i = 0; i < points.length; i += pointsize) {
          if (points[i] !== null) points[i] += shift;
        }
      });
    },
  });
})(jQuery);
