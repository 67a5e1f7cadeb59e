package main

import (
	"errors"
	"fmt"
	"image/color"
	"os"
	"path/filepath"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// drawChart shows each library at its best setting for each panel of speed, and with its
// defaults for the overlap.
func drawChart(all []results, path string) error {
	plot.DefaultFont.Variant, plotter.DefaultFont.Variant = "Sans", "Sans"
	var plots []*plot.Plot
	for _, panel := range headlines {
		r, found := find(all, panel.workload)
		if !found {
			return fmt.Errorf("the chart needs the workload %s", panel.workload)
		}
		p, err := bars(r, panel.metric)
		if err != nil {
			return err
		}
		better := "less"
		if panel.metric.moreIsBetter() {
			better = "more"
		}
		p.Title.Text = fmt.Sprintf("%s\n%s (%s is better)", panel.title, panel.metric, better)
		plots = append(plots, p)
	}
	canvas, err := draw.NewFormattedCanvas(9*vg.Inch, 6.3*vg.Inch, strings.TrimPrefix(filepath.Ext(path), "."))
	if err != nil {
		return err
	}
	const pad = vg.Inch / 5
	tiles := draw.Tiles{Rows: 3, Cols: 2, PadX: pad, PadY: 2 * pad, PadTop: pad, PadBottom: pad, PadLeft: pad, PadRight: pad}
	for i, p := range plots {
		p.Draw(tiles.At(draw.New(canvas), i%2, i/2))
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = canvas.WriteTo(file)
	return errors.Join(err, file.Close())
}

func bars(r results, m metric) (*plot.Plot, error) {
	p := plot.New()
	families := []string{"rueidislock", "bsm", "redsync", ours}
	var labels plotter.XYLabels
	for i, family := range families {
		value, _ := r.best(m, family)
		bar, err := plotter.NewBarChart(plotter.Values{value}, vg.Points(16))
		if err != nil {
			return nil, err
		}
		bar.Horizontal, bar.XMin, bar.LineStyle.Width, bar.Color = true, float64(i), 0, color.Gray{Y: 175}
		if family == ours {
			bar.Color = color.RGBA{R: 200, G: 45, B: 35, A: 255}
		}
		p.Add(bar)
		labels.XYs, labels.Labels = append(labels.XYs, plotter.XY{X: value, Y: float64(i)}), append(labels.Labels, format(value))
	}
	text, err := plotter.NewLabels(labels)
	if err != nil {
		return nil, err
	}
	text.Offset = vg.Point{X: 4, Y: -3}
	p.Add(text)
	p.NominalY(families...)
	p.HideX()
	p.X.Min, p.X.Max = 0, 1.15*p.X.Max
	p.Title.Padding = 6
	return p, nil
}
