<!--
  A round peg of 20 mm, and a hole 30 mm deep with no chamfer. MuJoCo collides convex shapes only, so
  the hole has 16 sides and the area of a 21 mm circle. Both bodies are in the frame of the flange.
-->
<mujoco model="peg-insert">
  <custom>
    <numeric name="episode_seconds" data="15"/>
    <numeric name="contact/speed" data=".008"/>
    <numeric name="contact/force" data="4"/>
    <numeric name="contact/inertia_margin" data="1.25"/>
    <numeric name="draw/hole" data=".003 .003 .003  .034907 .034907 0"/>
    <numeric name="draw/friction" data=".2 .4"/>
    <numeric name="draw/force_bias" data=".5"/>
    <text name="planner/sees" data="nominal_goal velocity force moment"/>
    <numeric name="planner/history" data="3"/>
    <numeric name="planner/turn" data=".3"/>
    <numeric name="planner/symmetric" data="1"/>
    <!-- Down to the rim, and from it to where a tilted hole begins to pinch an upright peg. -->
    <numeric name="planner/clear" data=".0305 .1  .006 .0295"/>
    <numeric name="planner/travel" data=".06"/>
    <numeric name="planner/surface" data=".03"/>
    <numeric name="reward/time" data=".01"/>
    <numeric name="reward/distance" data="1"/>
    <numeric name="reward/off_axis" data="3"/>
    <numeric name="reward/excess_force" data=".005"/>
  </custom>
  <worldbody>
    <body name="tool">
      <geom type="cylinder" fromto="0 0 0 0 0 .08" size=".01" density="2700" rgba="1 .55 .1 1"/>
      <site name="tip" pos="0 0 .08" size=".001"/>
    </body>
    <body name="workpiece" pos="0 0 .088">
      <site name="start" type="box" pos="0 0 -.008" size=".001 .001 .001" group="4"/>
      <body name="hole">
        <replicate count="16" euler="0 0 22.5">
          <geom type="box" pos=".02543 0 .015" size=".015 .008 .015" rgba=".35 .47 .65 1"/>
        </replicate>
        <geom type="box" pos="0 0 .035" size=".04 .04 .005" rgba=".85 .82 .75 1"/>
        <site name="goal" type="cylinder" pos="0 0 .03" size=".002 .002" rgba=".1 .8 .2 .6"/>
      </body>
    </body>
  </worldbody>
</mujoco>
